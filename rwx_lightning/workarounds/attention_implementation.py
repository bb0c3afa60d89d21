"""Read, and briefly change, which attention function a Transformers model calls.

Transformers has no public way to read the choice. Its public setter, `set_attn_implementation`, walks every module and
validates the name, which is too much to do twice in each pass.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers import PretrainedConfig


def attention_implementation(config: PretrainedConfig) -> str:
    """A name in `AttentionInterface`, such as "sdpa", or else "eager"."""
    name: str = config._attn_implementation
    return name


@contextmanager
def using_attention(config: PretrainedConfig, name: str) -> Iterator[None]:
    previous = config._attn_implementation
    config._attn_implementation = name
    try:
        yield
    finally:
        config._attn_implementation = previous
