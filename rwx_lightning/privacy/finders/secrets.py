"""Find keys, tokens and passwords: by a provider's prefix, by their place in a command, or by what they are called."""

import re
from collections.abc import Iterator

from rwx_lightning.privacy import kinds
from rwx_lightning.privacy.finders.called_secrets import called_secrets, is_secret_field
from rwx_lightning.privacy.finders.secret_shapes import is_key, is_password
from rwx_lightning.privacy.kinds import Finding
from rwx_lightning.privacy.reading.passage import Passage

_MIN_PREFIXED_LENGTH = 20
_ONE_WORD = re.compile(r"[\w#.-]*", re.ASCII)

_PREFIXED = re.compile(
    r"""(?<![\w-])  # A match starts only where a word does, which keeps the search linear.
    (?:
        (?:sk|rk)[-_][\w-]{20,}                          # OpenAI, Anthropic, Stripe
        | (?:gh[pousr]|github_pat|hf|npm|gsk|r8|shp(?:at|ss|ca)|whsec|do[por]_v1|lin_api|ntn|secret|sbp|glsa)
            _\w{20,}                                     # GitHub, Hugging Face, npm and others
        | (?:glpat|xox[a-z]|xapp|pypi|pplx|xai|GOCSPX|sq0atp|sq0csp|key|tskey|xkeysib|PMAK|NRAK|dckr_pat|dapi|ATATT
            |AGE-SECRET-KEY)[\w-]{20,}                   # GitLab, Slack, PyPI and others
        | (?:AKIA|ASIA)[A-Z\d]{16}                       # AWS
        | AIza[\w-]{30,} | ya29\.[\w.-]{20,}             # Google
        | SG\.[\w-]{16,}\.[\w-]{16,}                     # SendGrid
        | hvs\.[\w-]{20,}                                # Vault
        | SK[\da-f]{32}                                  # Twilio
        | (?:bot)?\d{8,10}:AA[\w-]{30,}                  # Telegram
        | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}          # A JSON Web Token
        | [\da-f]{32}-us\d\d?                            # Mailchimp
        | [MN][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}         # Discord
        | django-insecure-[^\s'"]{20,}                   # Django
        | hooks\.slack\.com/services/[\w/]{20,}          # Webhooks
        | discord(?:app)?\.com/api/webhooks/[\w/-]{30,}
    )""",
    re.VERBOSE | re.ASCII,
)
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY[A-Z ]{0,8}-----\s{0,40}"  # The end of a PEM block's first line
    r"(?:[\w-]{1,20}: .{1,80}\s{1,8}){0,4}"  # Headers, such as "Proc-Type: 4,ENCRYPTED"
    r"([\w+/=]{16}[\w+/=\s]*)",  # The key, in Base64
    re.ASCII,
)

_ARGUMENT = r"""['"]?([^\s'"]{4,128})"""
_WALLET_WORDS = r"((?:[a-z]{3,8} ){11,23}[a-z]{3,8})"  # 12 to 24 short words.
# Each pattern captures a secret. It is tried only on a text that holds the piece under which it is listed.
_PLACES = {
    "://": r"://[^\s:/@]{0,64}:([^\s/\"']{3,128})@[\w\[]",  # postgres://kim:SECRET@host
    "curl": r"(?:-u|--user) ['\"]?[^\s:]{1,80}:([^\s'\"]{3,128})",  # curl -u kim:SECRET
    "sshpass": rf"sshpass -p ?{_ARGUMENT}",  # sshpass -p SECRET
    "mysql": rf"mysql[^\n]{{0,100}}? -p{_ARGUMENT}",  # mysql -u root -pSECRET
    "redis-cli": rf"redis-cli[^\n]{{0,100}}? -a {_ARGUMENT}",  # redis-cli -a SECRET
    "login": rf"login [^\n]{{0,100}}?-p {_ARGUMENT}",  # docker login -p SECRET
    "chpasswd": r":([^\s'\":]{4,128})['\"]? ?\| ?(?:sudo )?chpasswd",  # echo kim:SECRET | chpasswd
    "(": r"(?:[aA]uth=?|login)\(['\"][^'\"\n]{1,80}['\"], ?['\"]([^'\"\n]{4,128})['\"]",  # auth=("kim", "SECRET")
    " / ": r"(?i:log ?in|cred)[^\n/]{0,40}\w / ['\"]?((?=[^\s'\"]{0,60}\d)[^\s'\"]{6,60})",  # Login: kim / SECRET1
    "phrase": rf"(?i:seed|recovery|mnemonic) phrase(?: is)?\W{{1,4}}{_WALLET_WORDS}",  # seed phrase: WORDS
    "mnemonic": rf"(?i:mnemonic)\W{{1,4}}{_WALLET_WORDS}",  # MNEMONIC="WORDS"
}
_COMPILED_PLACES = {piece: re.compile(pattern, re.ASCII) for piece, pattern in _PLACES.items()}


def find_secrets(passage: Passage, lowered: str) -> Iterator[Finding]:
    text = passage.text
    secrets = []
    if is_secret_field(passage):
        secrets.append(text)
    if len(text) >= _MIN_PREFIXED_LENGTH:
        secrets += filter(is_key, _PREFIXED.findall(text))
        secrets += map(str.strip, _PRIVATE_KEY.findall(text))
    if not _ONE_WORD.fullmatch(text):
        secrets += _placed_secrets(text, lowered)
        secrets += called_secrets(text, lowered)
    for secret in secrets:
        yield Finding(secret, kinds.SECRET)


def _placed_secrets(text: str, lowered: str) -> Iterator[str]:
    for piece, pattern in _COMPILED_PLACES.items():
        if piece in lowered:
            values = map(str.strip, pattern.findall(text))
            yield from filter(is_password, values)
