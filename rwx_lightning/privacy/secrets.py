"""Keys, tokens and passwords: by a provider's prefix, by their place in a command, or by what they are called."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rwx_lightning.privacy.passages import Passage
from rwx_lightning.privacy.vocabulary import KEY, ONLY_QUALIFIERS, PASSWORD, any_of, as_words

# A match starts only where a run of such characters does, which keeps the search linear.
_PREFIXED = re.compile(
    r"""(?<![\w-])(?:
        (?:sk|rk)[-_][\w-]{20,}
        | (?:gh[pousr]|github_pat|hf|npm|gsk|r8|shp(?:at|ss|ca)|whsec|do[por]_v1|lin_api|ntn|secret|sbp|glsa)_\w{20,}
        | (?:glpat|xox[a-z]|xapp|pypi|pplx|xai|GOCSPX|sq0atp|sq0csp|key|tskey|xkeysib|PMAK|NRAK|dckr_pat|dapi|ATATT
            |AGE-SECRET-KEY)[\w-]{20,}
        | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{30,} | ya29\.[\w.-]{20,} | SG\.[\w-]{16,}\.[\w-]{16,} | hvs\.[\w-]{20,}
        | SK[\da-f]{32} | (?:bot)?\d{8,10}:AA[\w-]{30,} | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,} | [\da-f]{32}-us\d\d?
        | [MN][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,} | django-insecure-[^\s'"]{20,}
        | hooks\.slack\.com/services/[\w/]{20,} | discord(?:app)?\.com/api/webhooks/[\w/-]{30,}
    )""",
    re.VERBOSE | re.ASCII,
)
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY[A-Z ]{0,8}-----\s{0,40}(?:[\w-]{1,20}: .{1,80}\s{1,8}){0,4}([\w+/=]{16}[\w+/=\s]*)", re.ASCII
)
_WALLET_WORDS = r"(?:[a-z]{3,8} ){11,23}[a-z]{3,8}"
# Each has a word that it cannot match without, and captures the secret.
_IN_PLACE = [
    (word, re.compile(pattern, re.ASCII))
    for word, pattern in [
        ("://", r"://[^\s:/@]{0,64}:([^\s/\"']{3,128})@[\w\[]"),
        ("curl", r"(?:-u|--user) ['\"]?[^\s:]{1,80}:([^\s'\"]{3,128})"),
        ("sshpass", r"sshpass -p ?['\"]?([^\s'\"]{4,128})"),
        ("mysql", r"mysql[^\n]{0,100}? -p['\"]?([^\s'\"]{4,128})"),
        ("redis-cli", r"redis-cli[^\n]{0,100}? -a ['\"]?([^\s'\"]{4,128})"),
        ("login", r"login [^\n]{0,100}?-p ['\"]?([^\s'\"]{4,128})"),
        ("chpasswd", r":([^\s'\":]{4,128})['\"]? ?\| ?(?:sudo )?chpasswd"),
        ("(", r"(?:[aA]uth=?|login)\(['\"][^'\"\n]{1,80}['\"], ?['\"]([^'\"\n]{4,128})['\"]"),
        (" / ", r"(?i:log ?in|cred)[^\n/]{0,40}\w / ['\"]?((?=[^\s'\"]{0,60}\d)[^\s'\"]{6,60})"),
        ("phrase", rf"(?i:seed|recovery|mnemonic) phrase(?: is)?\W{{1,4}}({_WALLET_WORDS})"),
        ("mnemonic", rf"(?i:mnemonic)\W{{1,4}}({_WALLET_WORDS})"),
    ]
]

_PLACEHOLDER = re.compile(
    r"""^\$[({]|^\$[A-Za-z_]+$|^\$[A-Z\d_]+$|^<.*>$|^\[.*\]$|^\{.*\}$|^%[(s]|^%\w+%$|\{\{  # A variable
    |^[~.]{0,2}/[\w.-]+/|://  # Where the secret is kept
    |\.\.\.|(?i:x{4}|\*{3}|•|your|example|placeholder|redacted|change.?(me|this)|dummy|replace|insert|[_-]here|fake)""",
    re.VERBOSE,
)
_NO_PASSWORD = any_of("""
    (?:my|new|old|the|test)?.?(?:password|pass|secret), *str(?:ing)?, text, none, null, nil, true, false, undefined,
    required, optional, hidden, masked, empty, missing, invalid, incorrect, unknown, postgres, root, guest, admin,
    test, user, [a-z]{2}[a-z]+(?:ed|ing|ly|ble|ive|ory|ary|ent|ect|ure)""")
_IDENTIFIER = re.compile(
    r"[a-z]+\d{0,3}([_./:-]+([a-z]{1,16}\d{0,3}|\d{1,4}))+"
    r"|[A-Z\d]+(_[A-Z]+\d?)+|[A-Za-z_]+(\.[A-Za-z_]\w*)+"
)
_CALL_OR_INDEX = re.compile(r"(?:[a-z_][\w.:]{2,80}|[A-Za-z_.:]{3}\w{0,80})[(\[<]|[(\[{]")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:TZ+]\d{1,6}){2,}Z?")
_ABOUT_A_SECRET = any_of("""
    ids?, names?, type, count, url, uri, path, file, dir, hash*, len*, min, max, expir*, label, hint, field, prompt,
    policy, rate, chars, ref, arn, error, message, status, changed, updated, reset, placeholder, method, version,
    fingerprint""")
_BEFORE_NO_SECRET = re.compile(
    r"(page|next|continuation|sync|idempotency|cache|partition|object|s3|public|pub|publishable|site|host|primary"
    r"|foreign|sort|row|dedupe?|routing|boarding|issue|project|commit|eos|pad)[ _-]?$"
)

_ASSIGNED = re.compile(
    r"""(?P<rest>[\w.-]{0,24})["'\]*]{0,2}                   # The rest of the name
    (?P<sign>
        (?::[ ]\w{3,9})?[ ]{0,20}(?:=>|:=|[:=>])[ *]{0,20}   # Perhaps after a type
        | \s{1,20}value[:=][ ]?                              # The second of a name and value pair
        | (?:,[ ]?|[ ])(?=["'])                              # The next argument
    )
    (?:(?P<quote>["'`])(?!(?P=quote))(?P<quoted>[^\n]{3,512}?)(?P=quote)(?!\w) | (?P<bare>[^\s"'`]{3,512}))""",
    re.VERBOSE,
)
_END_OF_BARE = re.compile(r"</.*|[;&]\w[\w ]*=.*|[.,;)]+$")
_TOLD = re.compile(
    r"""(?:(?: [\w'.@-]{1,30}){0,6}? (?:(?P<english>is|was|to|now)|ist|lautet|es|est|é|è|to jest)\b"""
    r"""|[是为は는은: ])[:\s]{0,3}"""
    r"""(?P<quote>["'`“「]?)(?P<word>[!#-&(-_a-~ß-ɏ]{3,512})"""
)
_SHORT_CUES = ("pass", "pw", "pwd", "pin", "psk", "cvv", "cvc", "clave")  # They mean other things too.
_ONE_WORD = re.compile(r"[\w#.-]*", re.ASCII)
_LOOSE_WORD = re.compile(r"(?<![!#-&*-_a-~])[\w!@#$%^&*+?-]{7,40}(?![\w(=/@]|\.\w)", re.ASCII)


def _is_key(value: str) -> bool:
    """Long, and random to look at."""
    is_random = re.search(r"\d[^\W\d]|[^\W\d]\d", value) or len(re.findall("[a-z][A-Z]", value)) > 5
    is_worded = re.search(r"\s", value) or _PLACEHOLDER.search(value) or _IDENTIFIER.fullmatch(value)
    return len(value) >= 16 and bool(is_random) and not is_worded


def _is_password(value: str) -> bool:
    """Of a literal that is given as one: anything but a placeholder, a caption or a message."""
    lowered = value.lower()
    if not 4 <= len(value) <= 220 or _PLACEHOLDER.search(value) or _NO_PASSWORD.fullmatch(lowered):
        return False
    if " " in value or value.replace("_", "").isalpha():
        is_sentence = re.search(r"\b(is|be|not|must|too|the|to|a|of|or)\b", lowered)
        return not (is_sentence or PASSWORD.search(as_words(value)))
    return not _DATE_OR_TIME.fullmatch(value)


def _looks_like_a_password(word: str) -> bool:
    """Of a word that only stands near "password": unlike `sha256`, `OAuth2` or `INC4417226`."""
    has_symbol = re.search(r"[!@#$%^&*+?].*\d|\d.*[!@#$%^&*+]", word)
    is_mixed = re.search(r"[A-Z].*[a-z].*\d\d|\d.*[a-z].*\d", word) and not word.islower()
    return bool(has_symbol or is_mixed) and bool(re.search("[a-z]", word))


def _is_chosen_secret(value: str, cue: str, rest_of_name: str) -> bool:
    """Under a name such as `pass` or `password_strength`, a plain word is no password."""
    is_plainly_named = cue not in ("pass", "pin") and ONLY_QUALIFIERS.fullmatch(rest_of_name)
    return _is_password(value) and bool(is_plainly_named or re.search(r"\d", value))


def _assigned_value(text: str, cue: re.Match[str], is_password: bool) -> str | None:
    """As in `DB_PASSWORD=...`, `"token": "..."` or `<secret>...`."""
    assigned = _ASSIGNED.match(text, cue.end())
    if not assigned or _ABOUT_A_SECRET.search(as_words(assigned["rest"])):
        return None
    if cue[0] in _SHORT_CUES and assigned["sign"] in (" ", ",", ", "):
        return None
    value = assigned["quoted"] or _END_OF_BARE.sub("", assigned["bare"])
    is_variable = assigned["sign"] == "=" and text[cue.start() : cue.end()].isupper()  # Of the environment.
    is_literal = assigned["quoted"] or is_variable
    if not is_literal and (_CALL_OR_INDEX.match(value) or re.fullmatch(r"[A-Za-z_]+([._]\w+)+", value)):
        return None
    is_chosen = is_password or (is_literal and "SECRET" in text[max(0, cue.start() - 7) : cue.end()])  # By a person.
    if not is_chosen:
        return value if _is_key(value) else None
    if not is_literal and value.isalpha():
        # A bare word is a password in `password: word`, but a variable or the start of a sentence anywhere else.
        is_whole_line = text[assigned.end() : assigned.end() + 1] in ("", "\n")
        if "=" in assigned["sign"] or not is_whole_line or len(value) < 6:
            return None
    rest_of_name = as_words(assigned["rest"]).removesuffix("key")
    return value if _is_chosen_secret(value, cue[0], rest_of_name) else None


def _told_value(text: str, cue: re.Match[str], is_password: bool) -> str | None:
    """As in "the password for the router is ..."."""
    told = _TOLD.match(text, cue.end())
    if not told or (cue[0] == "pass" and not _looks_like_a_password(told["word"])):
        return None
    word = told["word"].rstrip(".,;:)?")
    if not is_password:
        return word if _is_key(word) else None
    follows_is = told.start("word") > cue.end() + 1
    ends_clause = word != told["word"] or told.end() == len(text)
    if re.search(r"\d", word):
        is_likely = not re.fullmatch(r"\d+[-+].*|[a-z]{3,5}-?\d{1,3}", word.lower())
    else:
        # Only in English can a plain word be told from an adjective such as "incorrect".
        is_plain_word = told["english"] and ends_clause and len(word) >= 10 and word.isalpha()
        is_likely = follows_is and bool(told["quote"] or is_plain_word)
    return word if is_likely and _is_password(word) else None


def _called_secrets(text: str, lowered: str) -> Iterator[str]:
    for cues in (PASSWORD, KEY):
        for cue in cues.finditer(lowered):
            if _BEFORE_NO_SECRET.search(lowered[max(0, cue.start() - 16) : cue.start()]):
                continue
            is_password = cues is PASSWORD
            value = _assigned_value(text, cue, is_password) or _told_value(text, cue, is_password)
            if value:
                yield value
            elif is_password and cue[0] not in _SHORT_CUES:
                near = _LOOSE_WORD.findall(text[max(0, cue.start() - 50) : cue.end() + 80])
                yield from filter(_looks_like_a_password, near)


@lru_cache(maxsize=4096)
def _cue_in_key(key: str) -> re.Match[str] | None:
    """The word by which a field's key calls its value a secret. A bare "key" is one of a map."""
    cue = PASSWORD.search(key) or KEY.search(key)
    if not cue or key == "key":
        return None
    return None if _BEFORE_NO_SECRET.search(key[: cue.start()]) or _ABOUT_A_SECRET.search(key, cue.end()) else cue


def is_secret_field(passage: Passage) -> bool:
    cue = _cue_in_key(passage.key)
    if cue and cue.re is PASSWORD:
        return _is_chosen_secret(passage.text, cue[0], passage.key[cue.end() :])
    return bool(cue) and _is_key(passage.text)


def find_secrets(passage: Passage, lowered: str) -> Iterator[tuple[str, str]]:
    text = passage.text
    values = [text] if is_secret_field(passage) else []
    if len(text) >= 20:
        values += filter(_is_key, _PREFIXED.findall(text))
        values += map(str.strip, _PRIVATE_KEY.findall(text))
    if not _ONE_WORD.fullmatch(text):
        for word, pattern in _IN_PLACE:
            if word in lowered:
                values += filter(_is_password, map(str.strip, pattern.findall(text)))
        values += _called_secrets(text, lowered)
    return (("secret", value) for value in values)
