"""One spelling for each character, so that a rule need not know every way to write it."""

import html
import re
import unicodedata
from urllib.parse import unquote

# Each level of JSON inside JSON doubles the backslashes.
_JSON_ESCAPE = re.compile(r'\\\\{0,7}(u[\da-fA-F]{4}|[nrt"/])')
_ESCAPED_CONTROLS = {"n": "\n", "r": "", "t": "\t"}
_HTML_ENTITY = re.compile(r"&(?:#\d{2,5}|#x[\da-fA-F]{2,4}|amp|quot|nbsp|commat);")

# URLs encode only punctuation and other scripts, so `LIKE '%4155%'` and "50%de" hold no escape.
_ENCODED_PUNCTUATION = r"2[\dA-F]|3[A-F]|40|5[B-F]|7[B-E]"  # %40 is @
_ENCODED_LETTER = r"[C-F][\dA-F](?:%[89AB][\dA-F])+"  # %C3%A9 is é
_URL_ESCAPE = re.compile(rf"%(?<!'%)(?:{_ENCODED_PUNCTUATION}|{_ENCODED_LETTER})", re.IGNORECASE)
_QUERY = re.compile(r"\?\w{1,40}=[\w%.+=&,@-]+")  # ?q=41+Mill+Road
_SPACE_IN_QUERY = re.compile(r"\b\+\b(?![\w.]*(?:@|%40))")  # The + in kim+news@example.com is no space.

_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")  # Python finds this start far sooner than one with `+`.
_FOREIGN_DIGITS = {code: str(int(chr(code))) for code in range(0x660, 0x2000) if chr(code).isdecimal()}
_DASHES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
_INVISIBLE = dict.fromkeys([*range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, 0xFEFF, 0xAD], "")
_APOSTROPHE = {0x2019: "'"}
_PLAIN = _FOREIGN_DIGITS | _DASHES | _INVISIBLE | _APOSTROPHE


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code.startswith("u"):
        return chr(int(code[1:], 16))
    return _ESCAPED_CONTROLS.get(code, code)


def readable(text: str) -> str:
    """The text without the escapes of JSON, URLs and HTML, and with plain letters, digits and dashes."""
    if "\\" in text:
        # Quotation marks are by far the commonest escape, and `replace` is quicker than the pattern.
        text = text.replace('\\\\\\"', '"').replace('\\"', '"')
        text = _JSON_ESCAPE.sub(_unescaped, text)
    if "+" in text:
        text = _QUERY.sub(lambda query: _SPACE_IN_QUERY.sub(" ", query[0]), text)
    if "%" in text:
        text = _URL_ESCAPE.sub(lambda escape: unquote(escape[0]), text)
    if "&" in text:
        text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    return _NOT_ASCII.sub(lambda run: run[0].translate(_PLAIN), text)


def lower_case(text: str) -> str:
    """Lower case that keeps every offset. `str.lower` alone would make two characters of the dotted I."""
    return text.replace("\u0130", "I").lower()


def digits_of(text: str) -> str:
    return re.sub(r"\D", "", text)
