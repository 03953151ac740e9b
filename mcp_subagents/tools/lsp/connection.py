"""A JSON-RPC connection to a language server that runs in the task's shell. pygls speaks the protocol."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.protocol import JsonRPCNotification, JsonRPCRequestMessage, JsonRPCResponseMessage, default_converter

from mcp_subagents.errors import ToolError
from mcp_subagents.messages import Json
from mcp_subagents.sandbox.base import Shell
from mcp_subagents.text import one_line

ANSWER_SECONDS = 90.0
MAX_MESSAGE = 64 << 20

_MAX_HEADER = 1 << 16
_LOG_KEPT = 400
_STREAM_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)
# A server may ask these of any client, and waits for the answer.
_ACKNOWLEDGED = (
    "client/registerCapability",
    "client/unregisterCapability",
    "window/workDoneProgress/create",
    "window/showMessageRequest",
    "workspace/diagnostic/refresh",
)

# It logs every message, the files' text included, and warns of each notification that nobody wants.
logging.getLogger("pygls").setLevel(logging.CRITICAL)


class Connection:
    """Sends requests and notifications as plain JSON, which suits servers that stray from the specification too."""

    def __init__(self, on_diagnostics: Callable[[Json], None]) -> None:
        converter = default_converter()  # type: ignore[no-untyped-call]
        for message in (JsonRPCNotification, JsonRPCRequestMessage, JsonRPCResponseMessage):
            converter.register_structure_hook(message, _as_it_is)
        client = JsonRPCClient(converter_factory=lambda: converter)
        client.feature("textDocument/publishDiagnostics")(lambda params: on_diagnostics(params))
        client.feature("workspace/configuration")(lambda params: [None for _ in params["items"]])
        for method in _ACKNOWLEDGED:
            client.feature(method)(lambda params: None)
        self._outgoing = _Outgoing()
        self._protocol = client.protocol
        self._protocol.set_writer(self._outgoing)
        self._requests: set[anyio.CancelScope] = set()
        self._log = ""
        self.has_ended = False

    async def serve(self, shell: Shell, argv: Sequence[str]) -> None:
        """Runs the server until it ends or this is cancelled."""
        try:
            async with shell.start(argv, pipes=True) as command:
                assert command.stdin and command.stderr
                async with anyio.create_task_group() as pumps:
                    pumps.start_soon(self._outgoing.send_to, command.stdin)
                    pumps.start_soon(self._read_log, command.stderr)
                    await run_async(threading.Event(), _Incoming(command.stdout), self._protocol)
                    # Its last words usually say why it ended.
                    pumps.cancel_scope.deadline = anyio.current_time() + 0.5
                self._log += " ".join((await command.finish()).notes)
        except OSError as error:
            self._log += str(error)
        finally:
            self.has_ended = True
            for request in self._requests:
                request.cancel()

    def notify(self, method: str, params: Json) -> None:
        self._protocol.notify(method, params)

    async def request(self, method: str, params: Json) -> Any:
        """Raises `ToolError`."""
        if not self.has_ended:
            with anyio.move_on_after(ANSWER_SECONDS) as scope:
                self._requests.add(scope)
                try:
                    return await self._protocol.send_request_async(method, params)
                except JsonRpcException as error:
                    raise ToolError(f"The language server refused {method}: {one_line(str(error), 400)}") from error
                finally:
                    self._requests.discard(scope)
        if self.has_ended:
            raise ToolError(f"The language server ended. Its last output: {one_line(self._log, 800) or 'none'}")
        raise ToolError(f"The language server did not answer within {ANSWER_SECONDS:g} s. It may still be indexing.")

    async def _read_log(self, stderr: ByteReceiveStream) -> None:
        with suppress(*_STREAM_GONE):
            async for chunk in stderr:
                self._log = (self._log + chunk.decode(errors="replace"))[-_LOG_KEPT:]


class _Outgoing:
    """Queues what pygls writes, which it does without waiting."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[bytes] = asyncio.Queue()

    def write(self, data: bytes) -> None:
        self._queue.put_nowait(data)

    def close(self) -> None:
        """The server's input closes when its command ends."""

    async def send_to(self, stdin: ByteSendStream) -> None:
        with suppress(*_STREAM_GONE):
            while True:
                await stdin.send(await self._queue.get())


class _Incoming:
    """A server's output as pygls reads it. Empty bytes mean the end."""

    def __init__(self, stdout: ByteReceiveStream) -> None:
        self._stream = BufferedByteReceiveStream(stdout)

    async def readline(self) -> bytes:
        with suppress(*_STREAM_GONE, anyio.DelimiterNotFound):
            return await self._stream.receive_until(b"\n", _MAX_HEADER) + b"\n"
        return b""

    async def readexactly(self, n: int) -> bytes:
        with suppress(*_STREAM_GONE):
            return await self._stream.receive_exactly(n) if n <= MAX_MESSAGE else b""
        return b""


def _as_it_is(data: Json, message: type) -> Any:
    missing = {"result": None} if message is JsonRPCResponseMessage else {"params": None}
    return message(**missing | data)
