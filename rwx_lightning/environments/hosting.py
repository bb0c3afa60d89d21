"""Inside a session's process: hold the environment, and answer the requests of `process.py`."""

import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

import numpy as np

from rwx_lightning.environments.outcomes import EnvironmentFaultError, Opening, ToolResult, tool_error
from rwx_lightning.environments.user_class import UserEnvironment, as_result_text, load_factory, tool_schemas
from rwx_lightning.errors import first_line
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.tool_schemas import function_of, has_name, normal_tools
from rwx_lightning.sessions.values import as_list
from rwx_lightning.settings.evaluation import EnvironmentSettings

if TYPE_CHECKING:
    from rwx_lightning.environments.mcp_tools import McpTools

GRACE_SECONDS = 5  # For the environment to clean up, once it is told to stop.
_MAX_RESULT_CHARACTERS = 2**20


class Host:
    """One session's environment. Each public method is a request, and `open` is the first."""

    def __init__(self, held: ExitStack) -> None:
        self._held = held
        self._environment = UserEnvironment(None)
        self._server: McpTools | None = None
        self._hook_tools: set[str] = set()

    def open(self, settings: EnvironmentSettings, seed: int) -> None:
        # An environment that draws its task at random then draws the same one for both models of a comparison.
        random.seed(seed)
        np.random.seed(seed)
        if settings.env:
            self._environment = UserEnvironment(load_factory(settings.env)())
            if not self._environment.has("reset"):
                raise EnvironmentFaultError("the class has no method `reset`")
        if settings.mcp:
            from rwx_lightning.environments.mcp_tools import connected

            self._server = self._held.enter_context(connected(settings.mcp))

    def method_schemas(self) -> list[Json]:
        return tool_schemas(self._environment.kind)

    def reset(self, task: Json) -> Opening:
        observation = self._environment.call("reset", **task)
        tools = normal_tools(json.loads(json.dumps(as_list(self._environment.call("_get_tools") or []))))
        if not all(map(has_name, tools)):
            raise EnvironmentFaultError("_get_tools returned a tool with no name")
        self._hook_tools = {function_of(tool)["name"] for tool in tools}
        if self._server:
            tools += self._server.schemas.values()
        text = "" if observation is None else _encodable(as_result_text(observation))
        return Opening(text, tools, has_reward=self._environment.has("get_reward"))

    def call_tool(self, name: str, arguments: Json) -> ToolResult:
        try:
            result = self._dispatch(name, arguments)
        except EnvironmentFaultError:
            raise
        except Exception as error:  # Raising is how a tool says that it failed.
            result = tool_error(str(error) or type(error).__name__)
        if len(result.content) > _MAX_RESULT_CHARACTERS:
            return tool_error(f"the result is over {_MAX_RESULT_CHARACTERS:,} characters long")
        return result._replace(content=_encodable(result.content))

    def _dispatch(self, name: str, arguments: Json) -> ToolResult:
        """The model's text only ever picks from the listed tools."""
        environment = self._environment
        if name in environment.tool_names:
            value = environment.call(name, **arguments)
        elif self._server and name in self._server.schemas:
            return self._server.call(name, arguments)
        elif name in self._hook_tools and environment.has("_call_tool"):
            value = environment.call("_call_tool", name, arguments)
        else:
            return tool_error(f"unknown tool {name!r}")
        return ToolResult(as_result_text(value), is_error=False)

    def user_reply(self, messages: list[Json]) -> str | None:
        reply = self._environment.call("_get_user_reply", messages)
        return _encodable(str(reply)) if reply else None

    def reward(self, messages: list[Json]) -> float | None:
        return self._environment.reward(messages)

    def feedback(self, messages: list[Json]) -> str:
        """As JSON, so that no object of the user's has to cross to the other process."""
        return json.dumps(self._environment.call("_get_feedback", messages))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def serve(connection: Connection) -> None:
    """Answer requests until the other end closes. A fault is sent as the answer."""
    os.setsid()  # Whatever the tools start can then be stopped with this process.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError), ExitStack() as held:
        host = Host(held)
        while True:
            request, arguments = connection.recv()
            try:
                answer = getattr(host, request)(*arguments)
            except EnvironmentFaultError as error:
                answer = error
            except Exception as error:  # The user's code may raise anything.
                answer = EnvironmentFaultError(_encodable(f"{type(error).__name__}: {first_line(error)}"))
            connection.send(answer)


def _stop_with_parent() -> None:
    """If the command is killed, a tool that hangs must not stay behind."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
