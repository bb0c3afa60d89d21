"""Whether a value could be a real key or password, and is not a placeholder, a variable or a piece of prose."""

import re

from rwx_lightning.privacy.vocabulary import PASSWORD, any_of, as_words

_MIN_KEY_LENGTH = 16
_MAX_HUMPS_IN_A_NAME = 5  # `getUserById` has three.
_PASSWORD_LENGTHS = range(4, 221)

_PLACEHOLDER = re.compile(
    r"^\$[({]|^\$[A-Za-z_]+$|^\$[A-Z\d_]+$"  # ${TOKEN}, $token, $TOKEN_2
    r"|^<.*>$|^\[.*\]$|^\{.*\}$"  # <token>, [token], {token}
    r"|^%[(s]|^%\w+%$|\{\{"  # %s, %TOKEN%, {{ token }}
    r"|^[~.]{0,2}/[\w.-]+/|://"  # The path or the URL where the secret is kept
    r"|\.\.\."
    r"|(?i:x{4}|\*{3}|•|your|example|placeholder|redacted|change.?(me|this)|dummy|replace|insert|[_-]here|fake)"
)
_IDENTIFIER = re.compile(
    r"[a-z]+\d{0,3}([_./:-]+([a-z]{1,16}\d{0,3}|\d{1,4}))+"  # sk-fading-circle-12
    r"|[A-Z\d]+(_[A-Z]+\d?)+"  # AWS_ACCESS_KEY2
    r"|[A-Za-z_]+(\.[A-Za-z_]\w*)+"  # settings.oauth2Token
)
_DIGIT_BESIDE_LETTER = re.compile(r"\d[^\W\d]|[^\W\d]\d")
_HUMP = re.compile("[a-z][A-Z]")

# The last entry matches words such as "expired" and "mandatory".
_NO_PASSWORD = any_of("""
    (?:my|new|old|the|test)?.?(?:password|pass|secret), *str(?:ing)?, text, none, null, nil, true, false, undefined,
    required, optional, hidden, masked, empty, missing, invalid, incorrect, unknown, postgres, root, guest, admin,
    test, user, [a-z]{2}[a-z]+(?:ed|ing|ly|ble|ive|ory|ary|ent|ect|ure)""")
_WORD_OF_A_SENTENCE = re.compile(r"\b(is|be|not|must|too|the|to|a|of|or)\b")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:TZ+]\d{1,6}){2,}Z?")  # 2024-04-05T10:30Z

_SYMBOL_AND_DIGIT = re.compile(r"[!@#$%^&*+?].*\d|\d.*[!@#$%^&*+]")  # blue!fish7
_LETTERS_AMONG_DIGITS = re.compile(r"[A-Z].*[a-z].*\d\d|\d.*[a-z].*\d")  # Summer24, B1ue5ky


def is_key(value: str) -> bool:
    """Whether a value is long, and random to look at."""
    if len(value) < _MIN_KEY_LENGTH:
        return False
    if re.search(r"\s", value) or _PLACEHOLDER.search(value) or _IDENTIFIER.fullmatch(value):
        return False
    return bool(_DIGIT_BESIDE_LETTER.search(value)) or len(_HUMP.findall(value)) > _MAX_HUMPS_IN_A_NAME


def is_password(value: str) -> bool:
    """The test for a value that is given as a password. All pass but placeholders, captions and messages."""
    lowered = value.lower()
    if len(value) not in _PASSWORD_LENGTHS or _PLACEHOLDER.search(value) or _NO_PASSWORD.fullmatch(lowered):
        return False
    is_words = " " in value or value.replace("_", "").isalpha()
    if is_words:
        is_caption = _WORD_OF_A_SENTENCE.search(lowered) or PASSWORD.search(as_words(value))
        return not is_caption
    return not _DATE_OR_TIME.fullmatch(value)


def looks_like_a_password(word: str) -> bool:
    """The stricter test for a word that only stands near "password". `sha256`, `OAuth2` and `INC4417226` fail it."""
    if not re.search("[a-z]", word):
        return False
    if _SYMBOL_AND_DIGIT.search(word):
        return True
    return bool(_LETTERS_AMONG_DIGITS.search(word)) and not word.islower()
