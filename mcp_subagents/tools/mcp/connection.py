"""One connection to another MCP server. It lives in a task of its own, so that any run can use it or be cancelled."""

from contextlib import AsyncExitStack
from typing import Any, Literal, cast

import anyio
import httpx2
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import CallToolResult, Implementation, Tool

from mcp_subagents import __version__
from mcp_subagents.errors import ToolError
from mcp_subagents.messages import Json
from mcp_subagents.process.nesting import CALLER_META
from mcp_subagents.sandbox.base import Shell
from mcp_subagents.settings.schema import McpServer
from mcp_subagents.text import one_line, scrub
from mcp_subagents.tools.mcp.schemas import tool_fault
from mcp_subagents.tools.mcp.transports import open_transport

MAX_TOOLS = 1000
_LOG_KEPT = 2000


class Connection:
    def __init__(self, server: McpServer, shell: Shell | None) -> None:
        """The server runs in `shell`, if there is one."""
        self._server = server
        self._shell = shell
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._ready = anyio.Event()
        self._ending = anyio.Event()
        self._ended = anyio.Event()
        self._calls: set[anyio.CancelScope] = set()
        self._fault = ""
        self._log = ""
        self.tools: list[Tool] = []
        self.invalid_tools: dict[str, str] = {}
        """The tools that were left out, each with its fault."""

    @property
    def alive(self) -> bool:
        return not self._ending.is_set()

    def close(self) -> None:
        self._ending.set()
        if self._client is None:
            self._scope.cancel()

    async def aclose(self) -> None:
        """Returns when the server has ended."""
        self.close()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    async def serve(self) -> None:
        """Connects, and holds the connection until either side ends it. Never raises."""
        limit = self._server.timeout_seconds
        self._scope.deadline = anyio.current_time() + limit
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    client = await self._connect(stack)
                    self.tools = await _list_tools(client)
                    self._scope.deadline = float("inf")
                    self._client = client
                    self._ready.set()
                    await self._ending.wait()
                    self._scope.deadline = anyio.current_time() + 5
            if self._scope.cancelled_caught and self._client is None:
                self._fault = f"it did not answer within its `timeout_seconds` of {limit:g}"
        except Exception as error:
            self._fault = _describe(error)
        finally:
            self._ending.set()
            self._ready.set()
            self._ended.set()
            for call in self._calls:
                call.cancel()

    async def ready(self) -> Client:
        await self._ready.wait()
        if self._client is None or not self.alive:
            raise ToolError(self._why())
        return self._client

    async def call(self, name: str, arguments: Json) -> CallToolResult:
        """Raises ToolError with the cause. A call is never sent twice, as it may have had its effect."""
        client = await self.ready()
        limit = self._server.timeout_seconds
        scope = anyio.move_on_after(limit)
        self._calls.add(scope)
        try:
            with scope:
                return await client.call_tool(name, arguments, meta=cast(Any, {CALLER_META: True}))
        except (ConnectionClosedError, SessionNotFoundError):
            self.close()
        except (MCPError, ValueError, RuntimeError) as error:
            raise ToolError(_describe(error)) from error
        finally:
            self._calls.discard(scope)
        if self.alive:
            raise ToolError(f"it did not answer within its `timeout_seconds` of {limit:g}")
        raise ToolError(f"{self._why()}. The call may or may not have had its effect; the next one connects again")

    async def _connect(self, stack: AsyncExitStack) -> Client:
        """Asking a program for its era kills those built on early SDKs, so the older handshake is tried first."""
        server = self._server
        if server.transport == "sse":
            return await stack.enter_async_context(self._new_client("legacy"))
        if server.url is None:
            try:
                return await stack.enter_async_context(self._new_client("legacy"))
            except* MCPError:
                if not self.alive:
                    raise
        return await stack.enter_async_context(self._new_client("auto"))

    def _new_client(self, mode: Literal["legacy", "auto"]) -> Client:
        return Client(
            open_transport(self._server, self._shell, self._ending.set, self._note),
            mode=mode,
            client_info=Implementation(name="mcp-subagents", version=__version__),
            validate_tool_results=False,
            cache=None,
            middleware=[self._drop_invalid_tools],
        )

    async def _drop_invalid_tools(self, message: Any, call_next: Any) -> Any:
        """The SDK refuses a whole list for one bad entry, and a model API a whole request for one bad schema."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        version = message.context.protocol_version
        faults = await anyio.to_thread.run_sync(lambda: [tool_fault(tool, result, version) for tool in result["tools"]])
        valid = []
        for tool, fault in zip(result["tools"], faults, strict=True):
            if fault:
                self.invalid_tools[one_line(str(tool.get("name") if isinstance(tool, dict) else tool), 100)] = fault
            else:
                valid.append(tool)
        return result | {"tools": valid}

    def _note(self, text: str) -> None:
        self._log = (self._log + text)[-_LOG_KEPT:]

    def _why(self) -> str:
        said = one_line(scrub(self._log)[-400:], 400)
        return (self._fault or "the connection ended") + (f" (its last output: {said})" if said else "")


async def _list_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    while len(tools) < MAX_TOOLS:
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not page.next_cursor or page.next_cursor == cursor:
            break
        cursor = page.next_cursor
    return list({tool.name: tool for tool in tools[:MAX_TOOLS]}.values())


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # The text of these errors holds the URL or a header, either of which may carry a token.
    if isinstance(error, httpx2.HTTPStatusError):
        return f"it answered with HTTP {error.response.status_code}"
    if isinstance(error, httpx2.LocalProtocolError | httpx2.InvalidURL):
        return "its `url` or `headers` are not valid"
    return one_line(str(error), 1000) or type(error).__name__
