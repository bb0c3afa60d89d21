"""Whether a number has the shape of a national id."""

import re

from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.it import codicefiscale
from stdnum.kr import rrn

from rwx_lightning.privacy import kinds

_SHAPE = re.compile(
    r"""\d{3}-\d\d-\d{4}                                     # United States
    | \d{3}\.\d{3}\.\d{3}-\d\d                               # Brazil
    | [12][ ]\d\d[ ]\d\d[ ]\d\d[ ]\d{3}[ ]\d{3}([ ]\d\d)?    # France
    | 756(\.\d{4}){2}\.\d\d                                  # Switzerland
    | \d\d[01]\d[0-3]\d-[1-4]\d{6}                           # South Korea
    | [1-8]\d{5}(19|20)\d\d[01]\d[0-3]\d{4}[\dX]             # China
    | [0-3]\d[01]\d{3}[A-]\d{3}[A-Y]                         # Finland
    | \d\d[01]\d[0-3]\d-\d{4}                               # Sweden
    | [XYZ\d]-?\d{7}-?[A-Z] | [STFG]\d{7}[A-Z]               # Spain, Singapore
    | [A-CEGHJ-PR-TW-Z]{2}([ ]?\d\d){3}[ ]?[A-D]             # United Kingdom
    | [A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]            # Italy
    | [A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d                     # Mexico
    | [A-Z]{3}P[A-Z]\d{4}[A-Z]                               # India
    | [A-Z\d]{10}[A-Z]{3}\d{7}[MF]\d{7}[A-Z\d]*              # A passport's machine-readable line
    """,
    re.VERBOSE,
)
_CHECKSUMS = (codicefiscale, cpf, dni, hetu, nie, nir, ric, rrn)


def is_national_id(number: str, label: str | None) -> bool:
    """The shape is enough, unless the number is labelled as an order or the like. Then it needs a checksum too."""
    if not _SHAPE.fullmatch(number):
        return False
    return label != kinds.THING or any(checksum.is_valid(number) for checksum in _CHECKSUMS)
