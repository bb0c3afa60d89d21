"""An instance of the user's environment class, called as TRL calls it.

Its public methods are its tools. The optional hooks start with an underscore, so that TRL does not offer them as tools.
"""

import asyncio
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from rwx_lightning.errors import InputError, blaming
from rwx_lightning.sessions.schema import Json

_NOT_TOOLS = ("reset", "get_reward")


def load_factory(name: str) -> Callable[[], Any]:
    """The class or function that `env` names, as `module.Name`."""
    with blaming(f"env: cannot import {name}", "name a class as my_module.MyClass, from this folder or a package"):
        factory: Callable[[], Any] = pkgutil.resolve_name(name)
    if not callable(factory):
        raise InputError(f"env: {name} is not a class; name one as my_module.MyClass.")
    return factory


def tool_names(kind: type) -> list[str]:
    methods = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, _ in methods if name not in _NOT_TOOLS and not name.startswith("_")]


def tool_schemas(kind: type) -> list[Json]:
    """From each method's type hints and docstring."""
    if not tool_names(kind):
        return []
    from transformers.utils import get_json_schema  # Imported late, since it takes seconds to load.

    with blaming(
        "env: its tools cannot be described",
        "give each public method type hints, and a docstring that describes its `Args`",
    ):
        return [get_json_schema(getattr(kind, name)) for name in tool_names(kind)]


def as_result_text(value: Any) -> str:
    """What the model reads of a returned value. As in TRL, a list may be one of content blocks."""
    if (
        value
        and isinstance(value, list)
        and all(isinstance(part, dict) and part.get("type") == "text" for part in value)
    ):
        return "".join(part["text"] for part in value)
    return str(value)


class UserEnvironment:
    """Calls the methods of one instance, whether they are plain or `async`."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        self.kind = type(instance)
        self._runner = asyncio.Runner()  # All of an instance's coroutines share one loop.
        self.tool_names = tool_names(self.kind)

    def has(self, method: str) -> bool:
        return callable(getattr(self._instance, method, None))

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        """None if the instance has no such method."""
        if not self.has(method):
            return None
        result = getattr(self._instance, method)(*arguments, **keywords)
        if inspect.iscoroutine(result):
            return self._runner.run(result)
        return result

    def reward(self, messages: list[Json]) -> float | None:
        if not self.has("get_reward"):
            return None
        wants_messages = "messages" in inspect.signature(self._instance.get_reward).parameters
        reward = self.call("get_reward", messages=messages) if wants_messages else self.call("get_reward")
        return None if reward is None else float(reward)
