"""Recognise one date under its many spellings, and give each spelling the same stand-in."""

import calendar
import random
import re

_PART = re.compile(r"(?:19|20)\d\d|\d\d?|[^\W\d]{3,}")  # A year, a day or month in digits, or a word.
_ORDINAL_ENDING = re.compile(r"(?<=\d)(st|nd|rd)\b")
_MONTHS = [name.lower() for name in calendar.month_abbr]  # January is at 1.
_SHORT_MONTH_LENGTH = 3
_LAST_DAY = 31  # A larger number is a year.


def _number(part: str) -> int | None:
    """The value of digits or of a month's name. Any other word has none."""
    if part.isdigit():
        return int(part)
    month = part[:_SHORT_MONTH_LENGTH].lower()
    if month in _MONTHS:
        return _MONTHS.index(month)
    return None


def date_key(text: str) -> str:
    """A key that is the same for "1988-11-23", "23/11/88" and "November 23rd, 1988"."""
    numbers = [number for number in map(_number, _PART.findall(text)) if number is not None]
    if numbers and numbers[0] > _LAST_DAY:
        numbers.reverse()
    # The year is kept apart: a flight on 2024-04-05 is no spelling of a birth on 2005-04-24.
    day_and_month = sorted(numbers[:-1])
    short_year = [year % 100 for year in numbers[-1:]]
    return f"{day_and_month} {short_year}"


def another_date(text: str, seed: float) -> str:
    """A made-up date in the spelling of `text`. One `seed` gives the same date for every spelling."""
    changed = _PART.sub(lambda part: _another_part(part[0], seed), text)
    return _ORDINAL_ENDING.sub("th", changed)


def _another_part(part: str, seed: float) -> str:
    number = _number(part)
    if number is None:
        return part
    draw = random.Random(f"{seed} {number % 100}")
    if number > _LAST_DAY:
        year = str(draw.randint(1950, 1999))
        return year[-len(part) :]

    day_or_month = draw.randint(4, 12)  # Each of these can be a day or a month, and takes "th".
    if part.isdigit():
        return str(day_or_month).zfill(len(part))
    month = calendar.month_name[day_or_month]
    if len(part) == _SHORT_MONTH_LENGTH:
        month = month[:_SHORT_MONTH_LENGTH]
    if part.isupper():
        return month.upper()
    return month
