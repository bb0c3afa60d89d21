"""Failures that are nobody's fault. A false excuse would have a mistake imitated, so a lone word is not enough."""

import re

from rwx_lightning.sessions.schema import Message

INFRASTRUCTURE = "infrastructure"
PERMISSION = "permission denied"

_CHARACTERS_AT_EACH_END = 300  # The start and the end of a result say why it failed. The middle may be any file or log.


def _status(codes: str) -> str:
    """A pattern for HTTP status codes, as in `http 503` and `error: 503`, but not `error: 500 is over the limit`."""
    after_word = rf"(?:http\S*|status|code)\W{{1,4}}({codes})\b"
    opening_message = rf"(?:^|error\W{{1,4}})({codes})\b(?! (is|are|was|must|exceeds|of)\b)"
    return f"{after_word}|{opening_message}"


def _alone(words: str) -> str:
    """A pattern for words that are a whole clause, as in `error: timeout`, but not `missing parameter: timeout`."""
    start = r'(?:^|[:,.] |"(?:error|message|code|detail)": ?")(?<!parameter: )(?<!argument: )(?<!field: )'
    return rf"{start}({words})(?! ?\w)"


_EXCUSES = {
    PERMISSION: [
        r"(permission|access)[ _]?(is |was )?(denied|error)|not authori[sz]ed|operation not permitted|eacces",
        r"insufficient (permission|privilege|scope)|(not have|lacks?|missing) (the )?permission|denied by",
        r"user (denied|declined|rejected|doesn't want)|(invalid|incorrect|expired) api[ _]key|unauthori[sz]ed",
        r"(access|request) (is )?forbidden|you are not permitted",
        _alone("forbidden|not permitted"),
        _status("40[13]"),
    ],
    INFRASTRUCTURE: [
        r"timed[ _-]?out|time-?out ?(error|exception|expired|after|exceeded|while|of \d|\(\d)|etimedout",
        r"(request|gateway|connection|read|upstream)[ _]time-?out|deadline[ _]exceeded",
        r"(?<![a-z_])rate[ _-]?limit(?!_[a-df-z])|too many requests|throttl(ed|ing)|rate exceeded",
        r"quota[ _](is |was |has been )?(exceeded|exhausted|reached)|exceeded .{0,20}quota|insufficient_quota",
        r"overloaded|\boutage|try again later|bad gateway|internal (server )?error|no space left",
        r"(service|server|temporarily|upstream)[ _](is )?unavailable|network (error|is unreachable)",
        r"connection ?(error|refused|reset|closed|aborted)|econn|name resolution|socket hang up|remote end closed",
        r"(could not|couldn't|unable to|failed to) connect",
        _alone("time-?out"),
        _status("429|50[0234]"),
    ],
}
_PATTERNS = {kind: re.compile("|".join(patterns)) for kind, patterns in _EXCUSES.items()}
_BAD_ARGUMENT = re.compile(r"\binvalid\b|\bmust be\b")  # As in `timeout: must be under 60`.


def nobodys_fault(result: Message) -> str | None:
    """The excuse for a failed result, `PERMISSION` or `INFRASTRUCTURE`, if it has one."""
    text = result.content or ""
    if len(text) >= 2 * _CHARACTERS_AT_EACH_END:
        text = f"{text[:_CHARACTERS_AT_EACH_END]}\n{text[-_CHARACTERS_AT_EACH_END:]}"
    text = text.strip().lower()
    if _PATTERNS[PERMISSION].search(text):
        return PERMISSION
    if _PATTERNS[INFRASTRUCTURE].search(text) and not _BAD_ARGUMENT.search(text):
        return INFRASTRUCTURE
    return None
