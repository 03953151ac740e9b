"""The ways to reach another MCP server. Its process starts through our launcher, which the SDK's own would bypass."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from mcp_subagents.process.environment import child_environment, without_keys
from mcp_subagents.process.launcher import open_process
from mcp_subagents.process.nesting import nested_environment
from mcp_subagents.sandbox.base import Command, Shell
from mcp_subagents.settings.schema import McpServer

MAX_MESSAGE = 32 * 1024 * 1024
_GRACE_SECONDS = 2
_STREAM_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)


def open_transport(
    server: McpServer, shell: Shell | None, on_end: Callable[[], None], on_log: Callable[[str], None]
) -> AbstractAsyncContextManager[Any]:
    """`on_end` is called when a stdio server hangs up, and `on_log` with whatever it says outside the protocol.

    It runs in `shell`, if there is one.
    """
    if server.url is None:
        return _stdio(_start(server, shell), on_end, on_log)
    if server.transport == "sse":
        return sse_client(server.url, server.headers, max_sse_event_size=MAX_MESSAGE)
    return _http(server.url, server.headers, on_log)


@asynccontextmanager
async def _http(url: str, headers: dict[str, str], on_log: Callable[[str], None]) -> AsyncIterator[Any]:
    async def note_refusal(response: httpx2.Response) -> None:
        """The SDK's error leaves the status out."""
        if response.status_code in (401, 403):
            on_log(f"HTTP {response.status_code}. Put a valid token in its `headers`; OAuth is not supported.\n")

    # Each call has a time limit of its own. Making a client loads certificates, so it is kept off the event loop.
    limits = httpx2.Timeout(30, read=None)
    client = await anyio.to_thread.run_sync(lambda: httpx2.AsyncClient(headers=headers, timeout=limits))
    client.event_hooks["response"].append(note_refusal)
    async with client, streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE) as streams:
        yield streams


def _start(server: McpServer, shell: Shell | None) -> AbstractAsyncContextManager[Process | Command]:
    argv = [server.command or "", *server.args]
    cwd = Path(server.cwd or "")
    env = without_keys(server.env) | nested_environment()
    if shell:
        return shell.start(argv, workdir=cwd, env=env, pipes=True)
    return open_process(argv, cwd=cwd, env=child_environment() | env)


@asynccontextmanager
async def _stdio(
    starting: AbstractAsyncContextManager[Process | Command], on_end: Callable[[], None], on_log: Callable[[str], None]
) -> AsyncIterator[Any]:
    async with starting as process:
        assert process.stdin and process.stdout and process.stderr
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        log_closed = anyio.Event()

        async def receive(stdout: ByteReceiveStream) -> None:
            with to_client:
                await _read_messages(stdout, to_client, on_log)
                # Its last words usually say why it ended.
                with anyio.move_on_after(0.5):
                    await log_closed.wait()
                on_end()

        with to_client, incoming, outgoing, from_client:
            async with anyio.create_task_group() as pumps:
                pumps.start_soon(receive, process.stdout)
                pumps.start_soon(_write_messages, from_client, process.stdin)
                pumps.start_soon(_read_log, process.stderr, on_log, log_closed)
                try:
                    yield incoming, outgoing
                finally:
                    pumps.cancel_scope.cancel()
                    # The end of its input is how the protocol asks a server to tidy up and leave.
                    with anyio.move_on_after(_GRACE_SECONDS, shield=True), suppress(*_STREAM_GONE):
                        await process.stdin.aclose()
                        await process.wait()


async def _read_messages(
    stdout: ByteReceiveStream, messages: ObjectSendStream[SessionMessage], on_log: Callable[[str], None]
) -> None:
    lines = BufferedByteReceiveStream(stdout)
    try:
        while True:
            line = (await lines.receive_until(b"\n", MAX_MESSAGE)).decode(errors="replace")
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:
                on_log(f"{line}\n")
            else:
                await messages.send(SessionMessage(message))
    except anyio.DelimiterNotFound:
        on_log(f"\nIt sent a message larger than {MAX_MESSAGE:,} bytes.")
    except _STREAM_GONE:
        return


async def _write_messages(messages: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    async for each in messages:
        with suppress(*_STREAM_GONE):
            await stdin.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _read_log(stderr: ByteReceiveStream, on_log: Callable[[str], None], closed: anyio.Event) -> None:
    with suppress(*_STREAM_GONE):
        async for chunk in stderr:
            on_log(chunk.decode(errors="replace"))
    closed.set()
