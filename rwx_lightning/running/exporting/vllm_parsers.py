"""Name the parsers with which vLLM reads a template's calls and reasoning.

A parser is chosen by what the template writes, not by the model's name, since a run may bring its own template. The
names are those in vLLM's `tool_parsers/__init__.py` and `reasoning/__init__.py`.
"""

import re
from typing import NamedTuple

from rwx_lightning.running.example_turns import ExampleTurns


class _Syntax(NamedTuple):
    """One way to write calls, and the parsers that go with it."""

    call: str  # A regular expression that is found in the example call.
    tool_parser: str
    think_parser: str = "deepseek_r1"  # For reasoning between `<think>` and `</think>`.
    own_reasoning_parser: str | None = None  # For reasoning that this syntax marks in a way of its own.


# The first that matches is used. DeepSeek's markers have full-width bars, for which a dot stands here.
_SYNTAXES = (
    _Syntax(r'<tool_call>\s*\{"name": "Zname", "arguments"', "hermes", "qwen3"),
    _Syntax(r"<tool_call>\s*<function=Zname>", "qwen3_coder", "qwen3"),
    _Syntax(r"<tool_call>Zname\s*<arg_key>.*</assistant>", "poolside_v1", "poolside_v1"),
    _Syntax(r"<tool_call>Zname\n<arg_key>", "glm45", "glm45"),
    _Syntax(r"<tool_call>Zname<arg_key>", "glm47", "glm45"),
    _Syntax(r"function<.tool.sep.>Zname\n```json", "deepseek_v3"),
    _Syntax(r"<.tool.call.begin.>Zname<.tool.sep.>", "deepseek_v31"),
    _Syntax(r"<.DSML. calls>", "deepseek_v41", "deepseek_v41"),
    _Syntax(r"<\|tool_call>call:Zname", "gemma4", own_reasoning_parser="gemma4"),
    _Syntax(r"to=functions\.Zname", "openai", own_reasoning_parser="openai_gptoss"),
    _Syntax(r"<\|content_invoke_tool_json\|>", "inkling", own_reasoning_parser="inkling"),
    _Syntax(r"<atem:function_calls>", "muse_glimmer", own_reasoning_parser="muse_glimmer"),
    _Syntax(r"<\|tool_call_start\|>\[Zname\(", "lfm2"),
    _Syntax(r"<function_calls>Zname\(", "olmo3"),
    _Syntax(r'<function name="Zname">', "minicpm5"),
    _Syntax(r"\[TOOL_CALLS\]", "mistral"),  # Its reasoning parser refuses a Transformers tokenizer.
    _Syntax(r'^\{"name": "Zname", "parameters"', "llama3_json"),
)


def tool_parser(turns: ExampleTurns) -> str | None:
    """None if the template writes no calls, or writes them in a way that is not listed here."""
    syntax = _syntax_of(turns)
    return syntax.tool_parser if syntax else None


def reasoning_parser(turns: ExampleTurns) -> str | None:
    syntax = _syntax_of(turns)
    if syntax and syntax.own_reasoning_parser:
        return syntax.own_reasoning_parser
    if not _always_thinks(turns):
        return None
    if not turns.is_token("</think>"):
        return "olmo3"  # The others refuse a tokenizer in which the tags are plain text.
    return syntax.think_parser if syntax else "deepseek_r1"


def _syntax_of(turns: ExampleTurns) -> _Syntax | None:
    for syntax in _SYNTAXES:
        if re.search(syntax.call, turns.call, re.DOTALL):
            return syntax
    return None


def _always_thinks(turns: ExampleTurns) -> bool:
    """Whether every turn closes a think block. A parser would take all of a turn that does not for reasoning."""
    if turns.prompt.rstrip().endswith("<think>"):
        return True
    # Some models that never think have kept the empty block from their family's template, but not the switch.
    return "</think>" in turns.before_answer and "enable_thinking" in turns.source
