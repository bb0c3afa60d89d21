"""A tool's name and parameters are found in every spelling."""

import pytest

from rwx_lightning.sessions.tool_schemas import normal_tools, parameters_by_name

PARAMETERS = {"properties": {"query": {"type": "string"}}}
FUNCTION = {"name": "search", "parameters": PARAMETERS}


@pytest.mark.parametrize(
    "tool",
    [
        FUNCTION,
        {"type": "function", "function": FUNCTION},
        {"name": "search", "input_schema": PARAMETERS},
        {"functionDeclarations": [FUNCTION]},
    ],
)
def test_every_spelling_gives_the_same_parameters(tool):
    assert parameters_by_name(normal_tools([tool])) == {"search": PARAMETERS}


@pytest.mark.parametrize("tool", [{"type": "web_search"}, {"type": "function", "function": "its name"}, None])
def test_a_tool_with_no_name_is_passed_over(tool):
    assert parameters_by_name([tool, FUNCTION]) == {"search": PARAMETERS}
