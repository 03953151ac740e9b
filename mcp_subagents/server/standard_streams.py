"""Moves the host's messages through standard input and output, many in each trip to a thread.

The SDK makes three trips for each request, on threads that the tools use too. A busy server then falls behind its host.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.os.win32.utilities import rebind_std_handle_to_fd

from mcp_subagents.server.repair import repaired
from mcp_subagents.util.pacing import reading_requests

_READ_BYTES = 1 << 18
_MAX_UNWRITTEN_LINES = 1000


class Output:
    """The part of a file that the SDK writes its messages to."""

    def __init__(self, unwritten: MemoryObjectSendStream[str]) -> None:
        self._unwritten = unwritten

    async def write(self, line: str) -> None:
        try:
            self._unwritten.send_nowait(line)
        except anyio.WouldBlock:
            await self._unwritten.send(line)

    async def flush(self) -> None:
        """Every line is flushed as soon as it is written."""


def standard_input() -> AsyncIterator[str]:
    """Its lines. No child process can read them."""
    with open(os.devnull, "rb") as nothing:
        return _read_lines(_take(0, nothing.fileno()))


@asynccontextmanager
async def standard_output() -> AsyncIterator[Output]:
    """Whatever else is printed goes to standard error. Leaving the block waits until all lines are written."""
    sending, receiving = anyio.create_memory_object_stream[str](_MAX_UNWRITTEN_LINES)
    with open(_take(1, 2), "wb") as stream:
        async with anyio.create_task_group() as group, sending:
            group.start_soon(_write_lines, stream, receiving)
            yield Output(sending)


def _take(descriptor: int, substitute: int) -> int:
    """Moves a standard stream to a private descriptor, and returns that."""
    private = os.dup(descriptor)
    os.dup2(substitute, descriptor)
    rebind_std_handle_to_fd(descriptor)
    return private


async def _read_lines(descriptor: int) -> AsyncIterator[str]:
    own_thread = anyio.CapacityLimiter(1)
    with open(descriptor, "rb", buffering=0) as stream:
        unfinished = bytearray()
        while chunk := await anyio.to_thread.run_sync(stream.read, _READ_BYTES, limiter=own_thread):
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished = unfinished.split(b"\n")
                with reading_requests():
                    for line in lines:
                        yield repaired(line.decode(errors="replace"))
        if unfinished:
            yield repaired(unfinished.decode(errors="replace"))


async def _write_lines(stream: BinaryIO, unwritten: MemoryObjectReceiveStream[str]) -> None:
    def write(lines: list[str]) -> None:
        stream.write("".join(lines).encode())
        stream.flush()

    own_thread = anyio.CapacityLimiter(1)
    async with unwritten:
        async for first in unwritten:
            lines = [first]
            with suppress(anyio.WouldBlock, anyio.EndOfStream):
                while True:
                    lines.append(unwritten.receive_nowait())
            await anyio.to_thread.run_sync(write, lines, limiter=own_thread)
