"""The tools of an MCP server, through the official SDK."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import CONNECTION_CLOSED

from rwx_lightning.environments.outcomes import EnvironmentFaultError, ToolResult
from rwx_lightning.sessions.schema import Json
from rwx_lightning.sessions.values import as_text


class McpTools:
    """An open connection to a server."""

    def __init__(self, portal: BlockingPortal, client: Any) -> None:
        self._portal = portal
        self._client = client
        self.schemas = {tool.name: _schema(tool) for tool in portal.call(self._list_tools)}

    async def _list_tools(self) -> list[Any]:
        page = await self._client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await self._client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return tools

    def call(self, name: str, arguments: Json) -> ToolResult:
        try:
            result = self._portal.call(self._client.call_tool, name, arguments)
        except MCPError as error:
            if error.code == CONNECTION_CLOSED:
                raise EnvironmentFaultError("the MCP server closed the connection") from None
            raise
        parts = [block.text if block.type == "text" else f"[{block.type}]" for block in result.content]
        if not parts and result.structured_content is not None:
            parts = [as_text(result.structured_content)]
        return ToolResult("\n".join(parts), result.is_error)


def _schema(tool: Any) -> Json:
    function = {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
    return {"type": "function", "function": function}


@contextmanager
def connected(server: str | list[str]) -> Iterator[McpTools]:
    """`server` is a URL, or a command. A command starts a server for this connection alone."""
    target: Any = server
    if not (isinstance(server, str) and server.startswith(("http://", "https://"))):
        command, *arguments = shlex.split(server) if isinstance(server, str) else server
        target = StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(target)) as client:
        yield McpTools(portal, client)
