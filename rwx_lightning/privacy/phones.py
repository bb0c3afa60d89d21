"""Whether a number is a person's phone number, by the world's numbering plans."""

import re
from functools import lru_cache

import phonenumbers
from phonenumbers import NumberParseException, PhoneNumber, PhoneNumberFormat, PhoneNumberType

# Countries whose numbers are commonly written with no leading 0, and not in the North American way.
_REGIONS = ("BR", "CN", "IN", "RU")
_NORTH_AMERICAN = re.compile(r"(1[ .-]?)?(\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}")
_WITH_TRUNK_PREFIX = re.compile(r"\(?0[1-9]\d{0,3}\)?([ ./-]{1,3}\d{2,8}){1,4}")
_UNBROKEN_MOBILE = re.compile(r"0(1[05-7]|7\d|[89]0)\d{8}")
_TOLL_FREE = re.compile(r"1?8(00|33|44|55|66|77|88)\d{7}|[01]80[08]\d+|(0120|[89]00)\d{6}|(400|8800)\d{7}")
_ARITHMETIC = re.compile(r"\.\d\d?\)? ?[ /(-]|\d [/-] \d+ [/-] \d")


def _parsed(number: str, region: str | None) -> PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except NumberParseException:
        return None


def is_international(number: str) -> bool:
    """A country's code, then as many digits as that country's numbers have."""
    parsed = _parsed(re.sub(r"^\(?(\+|00)", "+", number), None)
    if not parsed or _ARITHMETIC.search(number):
        return False
    is_possible = phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE
    return is_possible and phonenumbers.number_type(parsed) != PhoneNumberType.TOLL_FREE


@lru_cache(maxsize=1024)
def _is_grouped_as_at_home(number: str) -> bool:
    groups = re.findall(r"\d+", number)
    for region in _REGIONS:
        parsed = _parsed(number, region)
        if parsed and phonenumbers.is_valid_number_for_region(parsed, region):
            usual = re.findall(r"\d+", phonenumbers.format_number(parsed, PhoneNumberFormat.NATIONAL))
            if groups in (usual, [usual[0].removeprefix("0"), *usual[1:]]):
                return True
    return False


def is_national(number: str, digits: str, *, is_labelled: bool) -> bool:
    """With no label, only its grouping or a leading 0 tells a phone number from any other."""
    if _TOLL_FREE.fullmatch(digits) or _ARITHMETIC.search(number):
        return False
    if is_labelled:
        return 7 <= len(digits) <= 15
    if not 10 <= len(digits) <= 12:
        return False
    if number == digits:
        return bool(_UNBROKEN_MOBILE.fullmatch(number))
    return bool(
        _NORTH_AMERICAN.fullmatch(number) or _WITH_TRUNK_PREFIX.fullmatch(number) or _is_grouped_as_at_home(number)
    )
