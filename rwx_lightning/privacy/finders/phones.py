"""Whether a number is a person's phone number, by the world's numbering plans."""

import re
from functools import lru_cache

import phonenumbers
from phonenumbers import NumberParseException, PhoneNumber, PhoneNumberFormat, PhoneNumberType

_DIGITS_IF_LABELLED = range(7, 16)
_DIGITS_IF_UNLABELLED = range(10, 13)

# Countries whose numbers are commonly written with no leading 0, and not in the North American way.
_REGIONS = ("BR", "CN", "IN", "RU")
_NORTH_AMERICAN = re.compile(r"(1[ .-]?)?(\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}")  # (415) 555-0132
_WITH_TRUNK_PREFIX = re.compile(r"\(?0[1-9]\d{0,3}\)?([ ./-]{1,3}\d{2,8}){1,4}")  # 020 7946 0958
_UNBROKEN_MOBILE = re.compile(r"0(1[05-7]|7\d|[89]0)\d{8}")  # 07700900123
_TOLL_FREE = re.compile(
    r"1?8(00|33|44|55|66|77|88)\d{7}"  # 1 800 555 0132
    r"|[01]80[08]\d+"  # 0800 123 456
    r"|(0120|[89]00)\d{6}"  # 0120 123 456
    r"|(400|8800)\d{7}"  # 400 123 4567
)
_ARITHMETIC = re.compile(
    r"\.\d\d?\)? ?[ /(-]"  # A decimal before more: 18.20 - 7
    r"|\d [/-] \d+ [/-] \d"  # 499 - 127 - 35
)


def is_international_phone(number: str) -> bool:
    """Whether the number is a country's code, and then as many digits as that country's numbers have."""
    with_plus = re.sub(r"^\(?(\+|00)", "+", number)
    parsed = _parsed(with_plus, region=None)
    if not parsed or _ARITHMETIC.search(number):
        return False
    is_possible = phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE
    return is_possible and phonenumbers.number_type(parsed) != PhoneNumberType.TOLL_FREE


def is_national_phone(number: str, digits: str, *, is_labelled: bool) -> bool:
    """With no label, only its grouping or a leading 0 tells a phone number from any other number."""
    if _TOLL_FREE.fullmatch(digits) or _ARITHMETIC.search(number):
        return False
    if is_labelled:
        return len(digits) in _DIGITS_IF_LABELLED
    if len(digits) not in _DIGITS_IF_UNLABELLED:
        return False
    if number == digits:
        return bool(_UNBROKEN_MOBILE.fullmatch(number))
    if _NORTH_AMERICAN.fullmatch(number) or _WITH_TRUNK_PREFIX.fullmatch(number):
        return True
    return _has_regional_grouping(number)


@lru_cache(maxsize=1024)
def _has_regional_grouping(number: str) -> bool:
    """Whether the number is valid in one of the `_REGIONS`, and its digits are grouped as they are there."""
    groups = re.findall(r"\d+", number)
    for region in _REGIONS:
        parsed = _parsed(number, region)
        if not parsed or not phonenumbers.is_valid_number_for_region(parsed, region):
            continue
        usual = re.findall(r"\d+", phonenumbers.format_number(parsed, PhoneNumberFormat.NATIONAL))
        without_leading_zero = [usual[0].removeprefix("0"), *usual[1:]]
        if groups in (usual, without_leading_zero):
            return True
    return False


def _parsed(number: str, region: str | None) -> PhoneNumber | None:
    try:
        return phonenumbers.parse(number, region)
    except NumberParseException:
        return None
