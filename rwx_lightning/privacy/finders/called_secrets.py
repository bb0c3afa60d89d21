"""Find secrets by what they are called: in a field's key, in an assignment or in a sentence.

A cue is the word that does the calling, such as "password" or "token". It is a match of `PASSWORD` or of `KEY`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.finders.secret_shapes import is_key, is_password, looks_like_a_password
from rwx_lightning.privacy.reading.passage import Passage
from rwx_lightning.privacy.vocabulary import KEY, ONLY_QUALIFIERS, PASSWORD, any_of, as_words

# Distances from a cue, in characters.
_QUALIFIER_REACH = 16
_LOOSE_REACH_BEFORE = 50
_LOOSE_REACH_AFTER = 80

# A password of letters alone must be this long, or it is taken for an ordinary word.
_MIN_LETTERS_ASSIGNED = 6
_MIN_LETTERS_TOLD = 10

_AMBIGUOUS_CUES = ("pass", "pw", "pwd", "pin", "psk", "cvv", "cvc", "clave")
# After a cue, these show that the value only describes a secret: `token_type`, `password_min_len`.
_ABOUT_A_SECRET = any_of("""
    ids?, names?, type, count, url, uri, path, file, dir, hash*, len*, min, max, expir*, label, hint, field, prompt,
    policy, rate, chars, ref, arn, error, message, status, changed, updated, reset, placeholder, method, version,
    fingerprint""")
# Before a cue, these show that it means something else: `next_page_token`, `primary_key`, "boarding pass".
_BEFORE_NO_SECRET = re.compile(
    r"(page|next|continuation|sync|idempotency|cache|partition|object|s3|public|pub|publishable|site|host|primary"
    r"|foreign|sort|row|dedupe?|routing|boarding|issue|project|commit|eos|pad)[ _-]?$"
)

# What follows the cue in an assignment.
_ASSIGNED = re.compile(
    r"""(?P<rest>[\w.-]{0,24})["'\]*]{0,2}                   # The rest of the name: the _2 of PASSWORD_2
    (?P<sign>
        (?::[ ]\w{3,9})?[ ]{0,20}(?:=>|:=|[:=>])[ *]{0,20}   # Perhaps after a type: `password: str = `
        | \s{1,20}value[:=][ ]?                              # The second of a pair: `name: PASSWORD value: `
        | (?:,[ ]?|[ ])(?=["'])                              # The next argument: `set("password", `
    )
    (?:
        (?P<quote>["'`])(?!(?P=quote))(?P<quoted>[^\n]{3,512}?)(?P=quote)(?!\w)
        | (?P<bare>[^\s"'`]{3,512})
    )""",
    re.VERBOSE,
)
_END_OF_BARE = re.compile(r"</.*|[;&]\w[\w ]*=.*|[.,;)]+$")  # A closing tag, the next parameter or punctuation.
_CALL_OR_INDEX = re.compile(r"(?:[a-z_][\w.:]{2,80}|[A-Za-z_.:]{3}\w{0,80})[(\[<]|[(\[{]")  # getpass(, os.environ[
_VARIABLE = re.compile(r"[A-Za-z_]+([._]\w+)+")  # self.password, db_password

# What follows the cue in a sentence.
_TOLD = re.compile(
    r"(?:(?: [\w'.@-]{1,30}){0,6}?"  # A few words, such as " for the router",
    r" (?:(?P<english>is|was|to|now)|ist|lautet|es|est|é|è|to jest)\b"  # and then " is";
    r"|[是为は는은: ])"  # or else a single sign.
    r"[:\s]{0,3}"
    r"""(?P<quote>["'`“「]?)"""
    r"(?P<word>[!#-&(-_a-~ß-ɏ]{3,512})"  # Anything but spaces, quotation marks and other scripts.
)
_AMOUNT_OR_STANDARD = re.compile(r"\d+[-+].*|[a-z]{3,5}-?\d{1,3}")  # 12-character, sha-256
# A whole word of letters, digits and symbols that is no part of a call, a path or an address.
_LOOSE_WORD = re.compile(r"(?<![!#-&*-_a-~])[\w!@#$%^&*+?-]{7,40}(?![\w(=/@]|\.\w)", re.ASCII)


def is_secret_field(passage: Passage) -> bool:
    """Whether the passage is a secret by its key, as in `{"api_key": ...}`."""
    cue = _cue_in_key(passage.key)
    if cue is None:
        return False
    if cue.re is PASSWORD:
        return _is_chosen_secret(passage.text, cue[0], rest_of_name=passage.key[cue.end() :])
    return is_key(passage.text)


@lru_cache(maxsize=4096)
def _cue_in_key(key: str) -> re.Match[str] | None:
    cue = PASSWORD.search(key) or KEY.search(key)
    if not cue or key == "key":  # A bare "key" is that of a map.
        return None
    if _BEFORE_NO_SECRET.search(key[: cue.start()]) or _ABOUT_A_SECRET.search(key, cue.end()):
        return None
    return cue


def called_secrets(text: str, lowered: str) -> Iterator[str]:
    """The values that the text itself calls secrets."""
    for cues in (PASSWORD, KEY):
        for cue in cues.finditer(lowered):
            if _BEFORE_NO_SECRET.search(lowered[max(0, cue.start() - _QUALIFIER_REACH) : cue.start()]):
                continue
            value = _assigned_value(text, cue) or _told_value(text, cue)
            if value:
                yield value
            elif cues is PASSWORD and cue[0] not in _AMBIGUOUS_CUES:
                around = text[max(0, cue.start() - _LOOSE_REACH_BEFORE) : cue.end() + _LOOSE_REACH_AFTER]
                yield from filter(looks_like_a_password, _LOOSE_WORD.findall(around))


def _assigned_value(text: str, cue: re.Match[str]) -> str | None:
    """The secret in `DB_PASSWORD=...`, `"token": "..."` or `<secret>...`."""
    assigned = _ASSIGNED.match(text, cue.end())
    if not assigned:
        return None
    sign = assigned["sign"]
    rest_of_name = as_words(assigned["rest"])
    if _ABOUT_A_SECRET.search(rest_of_name):
        return None
    if cue[0] in _AMBIGUOUS_CUES and sign in (" ", ",", ", "):
        return None

    value = assigned["quoted"] or _END_OF_BARE.sub("", assigned["bare"])
    is_environment_variable = sign == "=" and text[cue.start() : cue.end()].isupper()
    is_literal = bool(assigned["quoted"]) or is_environment_variable
    if not is_literal and (_CALL_OR_INDEX.match(value) or _VARIABLE.fullmatch(value)):
        return None

    # A person chooses a password or a `SECRET_KEY`, so those need not look random.
    name = text[max(0, cue.start() - len("SECRET_")) : cue.end()]
    is_chosen = cue.re is PASSWORD or (is_literal and "SECRET" in name)
    if not is_chosen:
        return value if is_key(value) else None

    if not is_literal and value.isalpha():
        # A bare word is a password in `password: word`, but a variable or the start of a sentence anywhere else.
        ends_line = text[assigned.end() : assigned.end() + 1] in ("", "\n")
        if "=" in sign or not ends_line or len(value) < _MIN_LETTERS_ASSIGNED:
            return None
    if _is_chosen_secret(value, cue[0], rest_of_name.removesuffix("key")):
        return value
    return None


def _is_chosen_secret(value: str, cue: str, rest_of_name: str) -> bool:
    """Under a doubtful name, such as `pass` or `password_strength`, a password needs a digit."""
    is_plainly_named = cue not in ("pass", "pin") and ONLY_QUALIFIERS.fullmatch(rest_of_name)
    return is_password(value) and bool(is_plainly_named or re.search(r"\d", value))


def _told_value(text: str, cue: re.Match[str]) -> str | None:
    """The secret in "the password for the router is ..."."""
    told = _TOLD.match(text, cue.end())
    if not told:
        return None
    if cue[0] == "pass" and not looks_like_a_password(told["word"]):
        return None
    word = told["word"].rstrip(".,;:)?")
    if cue.re is KEY:
        return word if is_key(word) else None
    if _is_meant_as_password(word, told) and is_password(word):
        return word
    return None


def _is_meant_as_password(word: str, told: re.Match[str]) -> bool:
    """Tell "the password is hunter22" from "the password is wrong". `word` is without its closing punctuation."""
    if re.search(r"\d", word):
        return not _AMOUNT_OR_STANDARD.fullmatch(word.lower())
    directly_follows_cue = told.start("word") <= told.start() + 1  # "password manager"
    if directly_follows_cue:
        return False
    if told["quote"]:
        return True
    # Only in English can a plain word be told from an adjective such as "incorrect".
    ends_clause = word != told["word"] or told.end() == len(told.string)
    return bool(told["english"]) and ends_clause and len(word) >= _MIN_LETTERS_TOLD and word.isalpha()
