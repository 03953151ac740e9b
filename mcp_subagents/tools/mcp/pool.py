"""The other MCP servers that agents use: started on need, shared between tasks, and closed when idle.

One with `sandbox = true` belongs to a single run instead: it starts in that run's shell and ends with it.
"""

import functools
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Self

import anyio

from mcp_subagents.agents.definition import Definition
from mcp_subagents.errors import ToolError
from mcp_subagents.messages import Json
from mcp_subagents.permissions.rules import could_match, key_matches, matches
from mcp_subagents.settings.schema import McpServer, Settings
from mcp_subagents.text import scrub
from mcp_subagents.tools.mcp.variables import resolve_server

if TYPE_CHECKING:
    import mcp_types as mcp

    from mcp_subagents.sandbox.base import NoShell, Shell
    from mcp_subagents.tools.base import AnyTool
    from mcp_subagents.tools.mcp.connection import Connection
    from mcp_subagents.workspace.workspace import Workspace

MAX_TOOLS_PER_AGENT = 100
"""With the inner tools, this stays under the 128 that some model APIs accept."""


@dataclass(slots=True)
class _Shared:
    server: McpServer
    shell: "Shell | None" = None
    connection: "Connection | None" = None
    users: int = 0
    idle_timer: anyio.CancelScope | None = None

    async def aclose(self) -> None:
        if self.connection:
            await self.connection.aclose()


class McpPool:
    def __init__(self, idle_seconds: float = 60) -> None:
        self._idle_seconds = idle_seconds
        self._servers: dict[str, _Shared] = {}
        self._closed = False

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._closed = True
        for key in list(self._servers):
            self._drop(key)
        # The body's own error is not handed over, so it reaches the caller as it is, not inside a group.
        await self._tasks.__aexit__(None, None, None)

    @asynccontextmanager
    async def tools(
        self, definition: Definition, settings: Settings, workspace: "Workspace", shell: "Shell | NoShell"
    ) -> AsyncIterator[tuple[list["AnyTool"], list[str]]]:
        """The tools that the definition grants, and warnings. A server that fails costs only its own tools."""
        tools: dict[str, AnyTool] = {}
        warnings: list[str] = []
        async with AsyncExitStack() as leases:
            started = []
            for name, server in _wanted(definition, settings).items():
                try:
                    if server.sandbox:
                        shared = _in_sandbox(server, workspace, shell)
                        leases.push_async_callback(shared.aclose)
                    else:
                        shared = self._lease(resolve_server(server, workspace.user_project), leases)
                    started.append((name, server, shared, self._connect(shared)))
                except ToolError as error:
                    warnings.append(_unavailable(name, error))
            for name, server, shared, connection in started:
                try:
                    await connection.ready()
                except ToolError as error:
                    warnings.append(_unavailable(name, error))
                    continue
                from mcp_subagents.tools.mcp.tool import McpTool, full_name, is_read_only

                granted = [
                    tool
                    for tool in connection.tools
                    if _offers(server, tool.name) and _grants(definition, full_name(name, tool.name))
                ]
                warnings += [
                    f"The tool {tool} of the MCP server {name} is left out, because it is not valid: {fault}"
                    for tool, fault in connection.invalid_tools.items()
                    if _offers(server, tool) and _grants(definition, full_name(name, tool))
                ]
                usable = [tool for tool in granted if not definition.read_only or is_read_only(tool)]
                if len(usable) < len(granted):
                    warnings.append(
                        f"This agent is read-only, so it does not get the {len(granted) - len(usable)} tools "
                        f"of the MCP server {name} that are not declared read-only."
                    )
                for tool in usable:
                    inner = McpTool(name, tool, tools, functools.partial(self._call, name, shared))
                    tools[inner.spec.name] = inner
            if len(tools) > MAX_TOOLS_PER_AGENT:
                warnings.append(
                    f"Only the first {MAX_TOOLS_PER_AGENT} of {len(tools)} MCP tools are offered. "
                    "Name the ones that this agent needs in its `tools`."
                )
            yield list(tools.values())[:MAX_TOOLS_PER_AGENT], warnings

    async def _call(self, name: str, shared: _Shared, tool: str, arguments: Json) -> "mcp.CallToolResult":
        try:
            return await self._connect(shared).call(tool, arguments)
        except ToolError as error:
            raise ToolError(f"The MCP server {name} failed: {error}.") from error

    def _connect(self, shared: _Shared) -> "Connection":
        from mcp_subagents.tools.mcp.connection import Connection

        if self._closed:
            raise ToolError("this server is shutting down")
        if shared.connection is None or not shared.connection.alive:
            shared.connection = Connection(shared.server, shared.shell)
            self._tasks.start_soon(shared.connection.serve)
        return shared.connection

    def _lease(self, server: McpServer, leases: AsyncExitStack) -> _Shared:
        key = server.model_dump_json()
        shared = self._servers.setdefault(key, _Shared(server))
        shared.users += 1
        if shared.idle_timer:
            shared.idle_timer.cancel()
        leases.callback(self._release, key, shared)
        return shared

    def _release(self, key: str, shared: _Shared) -> None:
        shared.users -= 1
        if not shared.users and not self._closed:
            shared.idle_timer = anyio.CancelScope()
            self._tasks.start_soon(self._drop_when_idle, key, shared.idle_timer)

    async def _drop_when_idle(self, key: str, timer: anyio.CancelScope) -> None:
        with timer:
            await anyio.sleep(self._idle_seconds)
        if not timer.cancel_called:
            self._drop(key)

    def _drop(self, key: str) -> None:
        shared = self._servers.pop(key)
        if shared.idle_timer:
            shared.idle_timer.cancel()
        if shared.connection:
            shared.connection.close()


def needs_sandbox(definition: Definition, settings: Settings) -> bool:
    return any(server.sandbox for server in _wanted(definition, settings).values())


def _in_sandbox(server: McpServer, workspace: "Workspace", shell: "Shell | NoShell") -> _Shared:
    """Its folder, and the variables that name the project, lead to the task's own files."""
    from mcp_subagents.sandbox.base import NoShell

    if isinstance(shell, NoShell):
        raise ToolError(f"it runs in the task's sandbox. {shell.reason} {shell.remedy.removesuffix('.')}")
    resolved = resolve_server(server, workspace.as_commands_see(workspace.cwd))
    return _Shared(resolved.model_copy(update={"cwd": str(workspace.resolve(resolved.cwd or "."))}), shell)


def _wanted(definition: Definition, settings: Settings) -> dict[str, McpServer]:
    """The servers of which some tool may be granted."""
    patterns = [_plain(name) for name in definition.tools if name.startswith("mcp__")]
    servers = settings.mcp_servers | ({} if definition.untrusted else definition.mcp_servers)
    return {
        name: server
        for name, server in servers.items()
        if server.enabled
        and any(
            could_match(pattern, _plain(f"mcp__{name}__")) or pattern == _plain(f"mcp__{name}") for pattern in patterns
        )
        and not any(
            denied.endswith("*") and _names([denied], f"mcp__{name}__") for denied in definition.denied_mcp_tools
        )
    }


def _offers(server: McpServer, tool: str) -> bool:
    included = server.include_tools is None or any(matches(pattern, tool) for pattern in server.include_tools)
    return included and not any(matches(pattern, tool) for pattern in server.exclude_tools)


def _grants(definition: Definition, name: str) -> bool:
    granted = (pattern for pattern in definition.tools if pattern.startswith("mcp__"))
    return _names(granted, name) and not _names(definition.denied_mcp_tools, name)


def _names(patterns: Iterable[str], name: str) -> bool:
    """`mcp__server` stands for all of that server's tools."""
    return any(key_matches(each, _plain(name)) for pattern in patterns for each in (pattern, f"{pattern}__*"))


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9_*?-]", "_", name.lower())


def _unavailable(name: str, error: ToolError) -> str:
    return scrub(f"The MCP server {name} is not available, so its tools are missing: {error}.")
