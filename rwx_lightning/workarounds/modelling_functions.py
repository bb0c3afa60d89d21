"""Briefly replace a function in the file that defines a Transformers model.

Only attention has a registry. Recurrent layers call their kernels by global name, and a sparse attention builds its
tokens-by-tokens mask in the same way.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import nn


def has_function(model: nn.Module, name: str) -> bool:
    return hasattr(sys.modules[type(model).__module__], name)


@contextmanager
def wrapping_function(model: nn.Module, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` takes the original, and then the call's arguments. Other models of the family call it too."""
    file = sys.modules[type(model).__module__]
    with patch.object(file, name, partial(wrapper, getattr(file, name))):
        yield
