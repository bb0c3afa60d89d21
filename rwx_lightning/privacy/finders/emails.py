"""Find e-mail addresses, but not those of reserved domains, logins to hosts or file names."""

import re
from collections.abc import Iterator

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.kinds import Finding
from rwx_lightning.privacy.reading.passage import Passage

_LOOK_BACK = 150  # Characters before the at sign, which hold the mailbox and any command that it is part of.

_MAY_HOLD_ADDRESS = re.compile(r"@|at[\])}]| dot | at \w{1,7}\.")  # A quick test, which most passages fail.
_LETTER = r"a-z\dß-ɏа-ё"  # Chinese or Thai text may touch an address, and is no part of it.
_DOT = r"(?:\.| ?[\[({]dot[\])}] ?| dot )"  # A full stop, "[dot]" or " dot "
_AT = (
    r"@| @ "
    r"| ?[\[({]at[\])}] ?"  # kim [at] mail.se
    r"| at (?=[\w-]{2,63} dot |(?:gmail|hotmail|yahoo|outlook|icloud)\.)"  # kim at mail dot se, kim at gmail.com
)
_AT_DOMAIN = re.compile(
    rf"(?:{_AT})"
    rf"(?P<domain>(?:[{_LETTER}-]{{1,63}}{_DOT}){{1,5}}(?P<ending>[a-z]{{2,24}}|рф))"
    r"(?![a-z\d(])",  # With a bracket, it is code that calls a function.
    re.IGNORECASE,
)
# The mailbox is matched backwards from the at sign, so that no search starts at every letter. " tod " is " dot ".
_REVERSED_MAILBOX = re.compile(rf"(?:[{_LETTER}_.+'-]| tod ){{0,63}}[{_LETTER}]", re.IGNORECASE)

_RESERVED_DOMAIN = re.compile(
    r"(.*\.)?(example\.(com|net|org)|example|test|invalid|localhost)"  # mail.example.com
    r"|your-?(domain|company)\.\w+"  # yourdomain.com
)
_NO_MAIL_ENDING = re.compile(r"png|jpe?g|gif|svg|webp|js|ts|css|json|service|local|internal|lan")  # logo@2x.png
_MATRIX_PRODUCT = re.compile(
    r".*@ ?(self|np|torch|jnp)\..*"  # hidden@self.weight
    r"|\w ?@ ?\w\..*"  # q@k.mT
    r"|.* @ .*\.(?!com$|net$|org$|edu$)\w+"  # query @ keys.data
)
_MACHINE = re.compile(r"(git|root|ubuntu|ec2-user)@.*|.*not?-?reply.*|.*\.gserviceaccount\.com")
# A login is told by its place in a URL or in a command, never by a word elsewhere in the sentence.
_BEFORE_LOGIN = re.compile(
    r"(://([^\s/\"',:]*:[^\s/\"']*)?"  # postgres://user:
    r"|(?i:message-id|in-reply-to): <"  # Message-ID: <
    r"|\b(ssh|sftp|mosh|ssh-copy-id)( +-\w+( +[^\s-]\S*)?)* +)$"  # ssh -p 2222
)
_AFTER_LOGIN = re.compile(r":[/~]|:22\b|:[\w.-]{1,64}/")  # A remote path or a port, as in deploy@host.io:/srv


def find_emails(passage: Passage, lowered: str) -> Iterator[Finding]:
    text = passage.text
    if not _MAY_HOLD_ADDRESS.search(lowered):
        return
    for at_domain in _AT_DOMAIN.finditer(text):
        before = text[max(0, at_domain.start() - _LOOK_BACK) : at_domain.start()]
        reversed_mailbox = _REVERSED_MAILBOX.match(before[::-1])
        if not reversed_mailbox:
            continue
        mailbox = reversed_mailbox[0][::-1]
        address = mailbox + at_domain[0]
        domain = re.sub(_DOT, ".", at_domain["domain"].lower())
        if _RESERVED_DOMAIN.fullmatch(domain) or _NO_MAIL_ENDING.fullmatch(at_domain["ending"].lower()):
            continue
        if _MATRIX_PRODUCT.fullmatch(address) or _MACHINE.fullmatch(address.lower()):
            continue
        if _BEFORE_LOGIN.search(before.removesuffix(mailbox)) or _AFTER_LOGIN.match(text, at_domain.end()):
            continue
        yield Finding(address, kinds.EMAIL)
