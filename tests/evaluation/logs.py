"""Sessions with tool results that have failed, worked, or have no status."""

from tests.samples import call, result, user


def exchange(failed, arguments="{}", text="No."):
    return [call(arguments), result(text) | {"is_error": failed}]


def unmarked(*texts):
    return [user("Go"), *(message for text in texts for message in (call("{}"), result(text)))]
