import pytest

from rwx_lightning.tool_calls.parsing import bare_calls


@pytest.mark.parametrize("depth", [300, 45_000, 200_000])
def test_arguments_past_the_limit_of_nesting_stay_text(depth):
    arguments = '{"a":' * depth + "1" + "}" * depth
    _, calls = bare_calls(f'{{"name": "f", "arguments": {arguments}}}')
    assert calls == [{"name": "f", "arguments": arguments}]
