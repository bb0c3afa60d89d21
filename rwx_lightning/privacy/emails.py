"""E-mail addresses, but not those of reserved domains, logins to hosts or file names."""

import re
from collections.abc import Iterator

from rwx_lightning.privacy.passages import Passage

_LETTER = r"a-z\dß-ɏа-ё"  # Chinese or Thai text may touch an address, and is no part of it.
_DOT = r"(?:\.| ?[\[({]dot[\])}] ?| dot )"
_AT_DOMAIN = re.compile(
    rf"(?:@| @ | ?[\[({{]at[\])}}] ?| at (?=[\w-]{{2,63}} dot |(?:gmail|hotmail|yahoo|outlook|icloud)\.))"
    rf"(?P<domain>(?:[{_LETTER}-]{{1,63}}{_DOT}){{1,5}}(?P<ending>[a-z]{{2,24}}|рф))(?![a-z\d(])",
    re.IGNORECASE,
)
_SIGN = re.compile(r"@|at[\])}]| dot | at \w{1,7}\.")  # A quick test for whether there may be an address.
_REVERSED_MAILBOX = re.compile(rf"(?:[{_LETTER}_.+'-]| tod ){{0,63}}[{_LETTER}]", re.IGNORECASE)
_RESERVED = re.compile(r"(.*\.)?(example\.(com|net|org)|example|test|invalid|localhost)|your-?(domain|company)\.\w+")
_NO_MAIL_ENDING = re.compile(r"png|jpe?g|gif|svg|webp|js|ts|css|json|service|local|internal|lan")
_CODE = re.compile(
    r".*@ ?(self|np|torch|jnp)\..*|\w ?@ ?\w\..*|.* @ .*\.(?!com$|net$|org$|edu$)\w+"
)  # A matrix product.
_MACHINE = re.compile(r"(git|root|ubuntu|ec2-user)@.*|.*not?-?reply.*|.*\.gserviceaccount\.com")
# A login is told by its place in a URL or in a command, never by a word elsewhere in the sentence.
_BEFORE_LOGIN = re.compile(
    r"(://([^\s/\"',:]*:[^\s/\"']*)?|(?i:message-id|in-reply-to): <"
    r"|\b(ssh|sftp|mosh|ssh-copy-id)( +-\w+( +[^\s-]\S*)?)* +)$"
)
_REMOTE_PATH = re.compile(r":[/~]|:22\b|:[\w.-]{1,64}/")


def find_emails(passage: Passage, lowered: str) -> Iterator[tuple[str, str]]:
    text = passage.text
    if not _SIGN.search(lowered):
        return
    for at in _AT_DOMAIN.finditer(text):
        before = text[max(0, at.start() - 150) : at.start()]
        mailbox = _REVERSED_MAILBOX.match(before[::-1])
        if not mailbox:
            continue
        address = mailbox[0][::-1] + at[0]
        domain = re.sub(_DOT, ".", at["domain"].lower())
        if _RESERVED.fullmatch(domain) or _NO_MAIL_ENDING.fullmatch(at["ending"].lower()):
            continue
        if _CODE.fullmatch(address) or _MACHINE.fullmatch(address.lower()):
            continue
        if not (_BEFORE_LOGIN.search(before[: -mailbox.end()]) or _REMOTE_PATH.match(text, at.end())):
            yield "e-mail address", address
