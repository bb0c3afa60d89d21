"""Dates: where a text has them, and one date under its many spellings."""

import calendar
import random
import re

_MONTH = r"[^\W\d]{3,10}\.?"
_ORDINAL = r"(?:twenty|thirty)?[ -]?(?:first|second|third|[a-z]{3,9}th)"
DATE = re.compile(
    r"(?<!\d)(?:\d\d[A-Z]{3}\d{2,4}|(?:19|20)\d\d[01]\d[0-3]\d|\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|\d{2,4}[年년] ?\d\d?[月월] ?\d\d?[日일号]?|\d\d?[-/. ]\d\d?[-/. ]\d{4}|\d\d?[-/.]\d\d?[-/.]\d\d"
    rf"|\d\d?(?:st|nd|rd|th|er|\.)?[ -](?:of |de )?{_MONTH},?[ -](?:de )?(?:\d{{4}}|'\d\d))(?!\d)"
    rf"|\b(?:{_MONTH} (?:the )?\d\d?(?:st|nd|rd|th)?|{_ORDINAL} of {_MONTH}),? \d{{4}}"
)
_PART = re.compile(r"(?:19|20)\d\d|\d\d?|[^\W\d]{3,}")
_MONTHS = [name.lower() for name in calendar.month_abbr]


def _number(part: str) -> int | None:
    if part.isdigit():
        return int(part)
    month = part[:3].lower()
    return _MONTHS.index(month) if month in _MONTHS else None


def date_key(text: str) -> str:
    """The same whichever order the day, the month and the year come in."""
    numbers = [number for number in map(_number, _PART.findall(text)) if number is not None]
    if numbers and numbers[0] > 31:
        numbers.reverse()
    # The year is kept apart: a flight on 2024-04-05 is no spelling of a birth on 2005-04-24.
    return f"{sorted(numbers[:-1])} {[year % 100 for year in numbers[-1:]]}"


def another_date(text: str, seed: float) -> str:
    """In the spelling of `text`. One `seed` gives the same date for every spelling."""

    def changed(part: re.Match[str]) -> str:
        if (number := _number(part[0])) is None:
            return part[0]
        draw = random.Random(f"{seed} {number % 100}")
        if number > 31:
            return str(draw.randint(1950, 1999))[-len(part[0]) :]
        new = draw.randint(4, 12)  # It can be a day or a month, and takes "th".
        if part[0].isdigit():
            return f"{new:0{len(part[0])}}"
        name = calendar.month_name[new][: 3 if len(part[0]) == 3 else None]
        return name.upper() if part[0].isupper() else name

    return re.sub(r"(?<=\d)(st|nd|rd)\b", "th", _PART.sub(changed, text))
