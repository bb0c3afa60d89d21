"""The ways in which a whole date, with its day, month and year, is written."""

import re

_MONTH = r"[^\W\d]{3,10}\.?"  # Any word, so that every language's months match.
_ORDINAL = r"(?:twenty|thirty)?[ -]?(?:first|second|third|[a-z]{3,9}th)"

_DIGITS_FIRST = (
    r"\d\d[A-Z]{3}\d{2,4}"  # 23NOV88
    r"|(?:19|20)\d\d[01]\d[0-3]\d"  # 19881123
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?"  # 1988-11-23
    r"|\d{2,4}[年년] ?\d\d?[月월] ?\d\d?[日일号]?"  # 1988年11月23日
    r"|\d\d?[-/. ]\d\d?[-/. ]\d{4}"  # 23/11/1988
    r"|\d\d?[-/.]\d\d?[-/.]\d\d"  # 23.11.88
    rf"|\d\d?(?:st|nd|rd|th|er|\.)?[ -](?:of |de )?{_MONTH},?[ -](?:de )?(?:\d{{4}}|'\d\d)"  # 23rd of November 1988
)
_DAY_IN_WORDS = (
    rf"{_MONTH} (?:the )?\d\d?(?:st|nd|rd|th)?"  # November 23rd
    rf"|{_ORDINAL} of {_MONTH}"  # twenty-third of November
)
DATE = re.compile(rf"(?<!\d)(?:{_DIGITS_FIRST})(?!\d)|\b(?:{_DAY_IN_WORDS}),? \d{{4}}")
