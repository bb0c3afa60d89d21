"""One spelling for each character, so that a rule need not know every way to write it."""

import html
import re
import unicodedata
from urllib.parse import unquote

_ESCAPE = re.compile(r'\\\\{0,7}(u[\da-fA-F]{4}|[nrt"/])')
_ENTITY = re.compile(r"&(?:#\d{2,5}|#x[\da-fA-F]{2,4}|amp|quot|nbsp|commat);")
# Punctuation and other scripts only, which is what URLs encode: `LIKE '%4155%'` and "50%de" are no escapes.
_URL_ESCAPE = re.compile(r"%(?<!'%)(?:2[\dA-F]|3[A-F]|40|5[B-F]|7[B-E]|[C-F][\dA-F](?:%[89AB][\dA-F])+)", re.IGNORECASE)
_QUERY = re.compile(r"\?\w{1,40}=[\w%.+=&,@-]+")
_SPACE_IN_QUERY = re.compile(r"\b\+\b(?![\w.]*(?:@|%40))")  # Not the tag of an e-mail address.
_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")  # Python finds this start far sooner than one with `+`.
_PLAIN = (
    {code: str(int(chr(code))) for code in range(0x660, 0x2000) if chr(code).isdecimal()}
    | dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
    | dict.fromkeys([*range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, 0xFEFF, 0xAD], "")  # Invisible.
    | {0x2019: "'"}
)


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] == "u":
        return chr(int(code[1:], 16))
    return {"n": "\n", "r": "", "t": "\t"}.get(code, code)


def readable(text: str) -> str:
    """Without the escapes of JSON, at any depth, of URLs and of HTML, and with plain letters, digits and dashes."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescaped, text.replace('\\\\\\"', '"').replace('\\"', '"'))
    if "+" in text:
        text = _QUERY.sub(lambda query: _SPACE_IN_QUERY.sub(" ", query[0]), text)
    if "%" in text:
        text = _URL_ESCAPE.sub(lambda escape: unquote(escape[0]), text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda run: run[0].translate(_PLAIN), unicodedata.normalize("NFKC", text))


def lower_case(text: str) -> str:
    """Keeps every offset: `str.lower` makes two letters of the dotted I."""
    return text.replace("\u0130", "I").lower()
