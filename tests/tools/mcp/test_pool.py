import json
import os
import re
import socket
import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import anyio
import pytest

from mcp_subagents.agents.definition import Definition
from mcp_subagents.errors import RequestError, ToolError
from mcp_subagents.process.nesting import nested_environment, refuse_nested
from mcp_subagents.sandbox.base import NoShell
from mcp_subagents.settings.schema import McpServer, Settings
from mcp_subagents.tools.mcp.pool import McpPool
from mcp_subagents.tools.mcp.variables import resolve_server
from tests.support.real_hosts import LoopbackServer
from tests.support.sandboxes import in_place

pytestmark = [pytest.mark.anyio, pytest.mark.posix]

PEER = str(Path(__file__).parents[2] / "support" / "mcp_peer.py")

# It knows only the handshake of the older protocol, and starts much faster than the SDK.
OLD_SERVER = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    schema = {"type": "object", "anyOf": [{"properties": {"a": {"type": "string"}}}]}
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "old", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": schema} for name in ("pid", "hang", "crash")]},
        "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
    }.get(request["method"])
    called = request.get("params", {}).get("name")
    if called == "crash":
        sys.exit("out of cheese")
    if "id" in request and called != "hang":
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
OLD = McpServer(command=sys.executable, args=("-S", "-c", OLD_SERVER))
NO_SHELL = NoShell("There is no sandbox.", "Install bubblewrap.")


def agent(server, tools=("mcp__peer__*",), **fields):
    return Definition("a", "", "", "a.md", "user", tools=tools, mcp_servers={"peer": server}, **fields)


def opened(pool, definition, project, read_only=False, shell=NO_SHELL):
    return pool.tools(replace(definition, read_only=read_only), Settings(), in_place(project), shell)


async def call(tools, name, **arguments):
    tool = next(tool for tool in tools if tool.spec.name.startswith(f"mcp__peer__{name}"))
    return await tool.run(tool.arguments.model_validate(arguments), None)


def running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_stdio_server_is_shared_and_gives_each_agent_only_its_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-pool-0123456789abcdef")
    monkeypatch.setenv("TICKETS_API_KEY", "for-the-peer-0123456789")
    server = McpServer(command=sys.executable, args=(PEER,), env={"TOKEN": "${TICKETS_API_KEY}"})
    async with McpPool() as pool:
        async with opened(pool, agent(server), tmp_path) as (tools, warnings):
            assert warnings == []
            assert all(re.fullmatch(r"[\w-]{1,64}", tool.spec.name) for tool in tools)
            assert (await call(tools, "add", first=2, second=3)).text == "5"
            assert (await call(tools, "add", first="two")).is_error
            assert (await call(tools, "files_read")).text == "reached"
            assert [image.media_type for image in (await call(tools, "picture")).images] == ["image/png"]
            about = json.loads((await call(tools, "about")).text)
        async with opened(pool, agent(server), tmp_path, read_only=True) as (tools, warnings):
            assert [(tool.spec.name, tool.writes) for tool in tools] == [("mcp__peer__about", False)]
            assert "read-only" in warnings[0]
            assert json.loads((await call(tools, "about")).text)["pid"] == about["pid"]
        narrowed = server.model_copy(update={"include_tools": ("a*", "crash"), "exclude_tools": ("crash",)})
        async with opened(pool, agent(narrowed, denied_mcp_tools=("mcp__peer__about",)), tmp_path) as (tools, _):
            assert [tool.spec.name for tool in tools] == ["mcp__peer__add"]
    assert not running(about["pid"])
    assert about["cwd"] == str(tmp_path.resolve())
    assert about["env"]["TOKEN"] == "for-the-peer-0123456789"
    assert "sk-pool" not in json.dumps(about)
    with pytest.raises(RequestError, match="`Agent` tool"):
        refuse_nested(about["meta"])


@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_a_remote_server_gets_its_headers_and_its_death_is_a_tool_error(tmp_path, monkeypatch, transport, path):
    monkeypatch.setenv("PEER_TOKEN", "abc")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"
        argv = [sys.executable, PEER, transport, str(listener.fileno())]
        process = subprocess.Popen(argv, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
    server = McpServer(url=url, transport=transport, headers={"Authorization": "Bearer $PEER_TOKEN"})
    try:
        async with McpPool() as pool, opened(pool, agent(server), tmp_path) as (tools, warnings):
            assert warnings == []
            about = json.loads((await call(tools, "about")).text)
            for name in ("crash", "about"):
                with pytest.raises(ToolError, match="The MCP server peer failed"):
                    await call(tools, name)
    finally:
        process.kill()
        process.wait()
    assert about["headers"]["authorization"] == "Bearer abc"
    with pytest.raises(RequestError):
        refuse_nested(about["meta"])


async def test_a_crash_is_reported_and_the_next_call_restarts_the_server(tmp_path):
    async with McpPool() as pool, opened(pool, agent(OLD), tmp_path) as (tools, _):
        assert tools[0].spec.parameters == {"type": "object", "properties": {"a": {"type": "string"}}}
        first = (await call(tools, "pid")).text
        with pytest.raises(ToolError, match="out of cheese"):
            await call(tools, "crash")
        assert (await call(tools, "pid")).text != first


async def test_a_call_that_times_out_or_is_cancelled_leaves_the_server_to_others(tmp_path):
    server = OLD.model_copy(update={"timeout_seconds": 2})
    async with McpPool() as pool, opened(pool, agent(server), tmp_path) as (tools, _):
        first = (await call(tools, "pid")).text
        with anyio.move_on_after(0.05):
            await call(tools, "hang")
        with pytest.raises(ToolError, match="timeout_seconds"):
            await call(tools, "hang")
        assert (await call(tools, "pid")).text == first


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ({"name": "bad"}, "inputSchema: Field required"),
        ({"name": "bad", "inputSchema": {"type": "string"}}, "inputSchema.type"),
        ({"name": "bad", "inputSchema": {"type": "object", "properties": {"a": {"type": "str"}}}}, "properties.a.type"),
    ],
)
async def test_an_invalid_schema_costs_only_its_own_tool(tmp_path, entry, fault):
    script = OLD_SERVER.replace('{"tools": [', f'{{"tools": [{entry!r}] + [')
    server = McpServer(command=sys.executable, args=("-S", "-c", script))
    async with McpPool() as pool, opened(pool, agent(server), tmp_path) as (tools, warnings):
        assert len(tools) == 3
        assert (await call(tools, "pid")).text.isdigit()
    (warning,) = warnings
    assert warning.startswith("The tool bad of the MCP server peer is left out")
    assert fault in warning


async def test_an_idle_server_is_closed(tmp_path):
    async with McpPool(idle_seconds=0) as pool:
        async with opened(pool, agent(OLD), tmp_path) as (tools, _):
            pid = int((await call(tools, "pid")).text)
        with anyio.fail_after(20):
            while running(pid):
                await anyio.sleep(0.02)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (McpServer(command="no-such-program-here"), "no-such-program-here"),
        (McpServer(command="sh", args=("-c", "echo bad config >&2")), "bad config"),
        (McpServer(command="sh", args=("-c", "cat >/dev/null"), timeout_seconds=0.2), "timeout_seconds"),
        (McpServer(command="sh", env={"A": "${NOT_SET}"}), "NOT_SET"),
        (McpServer(command="sh", args=("$OPENAI_API_KEY",)), "never passed on"),
    ],
)
async def test_a_server_that_cannot_start_costs_a_warning(tmp_path, monkeypatch, server, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-pool-0123456789abcdef")
    async with McpPool() as pool, opened(pool, agent(server), tmp_path) as (tools, warnings):
        assert tools == []
        assert cause in warnings[0]


@pytest.mark.parametrize(
    "fields", [{"tools": ("Read", "mcp__other__*")}, {"untrusted": True}, {"denied_mcp_tools": ("mcp__*",)}]
)
async def test_a_server_that_is_not_granted_is_not_started(tmp_path, fields):
    definition = agent(McpServer(command="touch", args=("started",)), **fields)
    async with McpPool() as pool, opened(pool, definition, tmp_path) as found:
        assert found == ([], [])
    assert not (tmp_path / "started").exists()


def test_each_hosts_notation_for_a_variable_is_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("COPILOT_MCP_A", "a")
    written = ("${COPILOT_MCP_A}", "{env:COPILOT_MCP_A}", "${{ secrets.COPILOT_MCP_A }}", "COPILOT_MCP_A", "${B:-a}")
    server = McpServer(command="x", args=(*written, "$unknown", "${workspaceFolder}"))
    assert resolve_server(server, tmp_path).args == (*"aaaaa", "$unknown", str(tmp_path))


def test_a_hook_may_run_one_agent_but_that_agents_hooks_may_not(monkeypatch):
    for _ in range(2):
        refuse_nested({"progressToken": 1})
        monkeypatch.setenv(*nested_environment().popitem())
    with pytest.raises(RequestError):
        refuse_nested()


async def test_a_program_that_dies_of_an_unknown_method_works(tmp_path):
    script = OLD_SERVER.replace('called == "crash"', 'request["method"] == "server/discover"')
    server = McpServer(command=sys.executable, args=("-S", "-c", script))
    async with McpPool() as pool, opened(pool, agent(server), tmp_path) as (tools, warnings):
        assert not warnings and (await call(tools, "pid")).text.isdigit()


async def test_a_program_that_refuses_the_older_handshake_works(tmp_path):
    script = f"""
import json, subprocess, sys
first = sys.stdin.readline()
request = json.loads(first)
if request["method"] == "initialize":
    error = dict(code=-32601, message="no")
    print(json.dumps(dict(jsonrpc="2.0", id=request["id"], error=error)), flush=True)
    sys.exit(sys.stdin.read())
peer = subprocess.Popen([sys.executable, {PEER!r}], stdin=subprocess.PIPE, text=True, bufsize=1)
peer.stdin.write(first)
for line in sys.stdin:
    peer.stdin.write(line)
"""
    server = McpServer(command=sys.executable, args=("-c", script))
    async with McpPool() as pool, opened(pool, agent(server), tmp_path) as (tools, warnings):
        assert not warnings and (await call(tools, "add", first=1, second=2)).text == "3"


async def test_a_server_that_wants_a_token_is_named_with_the_remedy(tmp_path):
    class Refuses(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

    with LoopbackServer(Refuses) as server:
        async with McpPool() as pool, opened(pool, agent(McpServer(url=server.url)), tmp_path) as (tools, warnings):
            assert not tools and "HTTP 401. Put a valid token in its `headers`" in warnings[0]
