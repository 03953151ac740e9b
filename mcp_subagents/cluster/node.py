"""Serves one task on a node: it keeps the mirror, and runs commands in it with the ordinary local shell."""

import itertools
import logging
import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import ByteReceiveStream
from anyio.to_thread import run_sync

from mcp_subagents.cluster import messages
from mcp_subagents.cluster.messages import Done, Ended, Event, Message, Progress
from mcp_subagents.cluster.node_files import NodeFiles
from mcp_subagents.errors import Denied, SubagentsError
from mcp_subagents.process.output import MAX_KEPT_BYTES
from mcp_subagents.process.tasks import LastingTasks
from mcp_subagents.sandbox.base import Command, Exit, NoShell, Shell, ShellCallbacks, collect
from mcp_subagents.sandbox.shell import open_shell, sandbox_status
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import Settings, ShellAccess

_logger = logging.getLogger(__name__)

_POLL_SECONDS = 5
MAX_SILENT_SECONDS = 60


class _Output:
    """What a command has printed since the last poll. If that is too much, the oldest of it is dropped."""

    def __init__(self) -> None:
        self.pending = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self.pending += chunk
        self._dropped += max(len(self.pending) - MAX_KEPT_BYTES, 0)
        del self.pending[:-MAX_KEPT_BYTES]

    def take(self) -> bytes:
        gap = f"\n[... {self._dropped:,} bytes were not kept ...]\n" if self._dropped else ""
        taken = gap.encode() + self.pending
        self.pending.clear()
        self._dropped = 0
        return taken


class _Running:
    """A command whose ending the server has not fetched yet."""

    def __init__(self, shell_id: int) -> None:
        self.shell_id = shell_id
        self.output = _Output()
        self.ended: Ended | None = None
        self.is_stop_requested = False
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + MAX_SILENT_SECONDS)
        """Each poll extends it. Ray can take minutes to notice that the server's machine is gone."""


class Node:
    """Answers the server's messages."""

    _files: NodeFiles
    _settings: Settings

    def __init__(self, home: Home) -> None:
        self._home = home
        self._shells: dict[int, Shell] = {}
        self._opening = anyio.Lock()
        self._events: dict[int, list[Event]] = {}
        self._running: dict[int, _Running] = {}
        self._tasks = LastingTasks()
        self._changed = anyio.Event()
        self._question_ids = itertools.count()
        self._answers: dict[int, str | None] = {}

    async def handle(self, data: bytes) -> bytes:
        try:
            reply = await self._answer(messages.decode(data))
        except (OSError, SubagentsError) as error:
            reply = messages.Failure(reason=str(error))
        return messages.encode(reply or Done())

    async def _answer(self, request: Message) -> Message | None:
        match request:
            case messages.Open():
                return await self._open(request)
            case messages.Close():
                await self._close()
            case messages.Offer(digests=digests):
                has = self._files.objects.has
                return messages.Wanted(digests=await run_sync(lambda: [each for each in digests if not has(each)]))
            case messages.Pieces(pieces=pieces):
                await run_sync(self._files.objects.add_pieces, pieces)
            case messages.Fetch(digests=digests, offset=offset):
                return messages.Pieces(pieces=await run_sync(self._files.objects.read_pieces, digests, offset))
            case messages.Update(changes=changes):
                await run_sync(self._files.update, changes)
            case messages.Collect():
                return await run_sync(self._files.collect)
            case messages.OpenShell():
                return _described(await self._shell(request))
            case messages.CloseShell(id=number) if number in self._shells:
                await self._shells.pop(number).aclose()
            case messages.Start():
                await self._start(request)
            case messages.Poll(id=number):
                return await self._poll(number)
            case messages.Stop(id=number) if number in self._running:
                self._running[number].is_stop_requested = True
                self._running[number].scope.cancel()
            case messages.Answer(id=number, refusal=refusal):
                self._answers[number] = refusal
                self._notify()
        return None

    async def _open(self, request: messages.Open) -> messages.Opened:
        self._settings = Settings.model_validate(request.settings)
        self._files = await run_sync(NodeFiles, self._home, request.repository, request.project)
        sandbox, sentence = await sandbox_status(self._settings)
        return messages.Opened(folder=str(self._files.workspace.boundary), sandbox=sandbox, sentence=sentence)

    async def _close(self) -> None:
        await self._tasks.aclose()
        while self._shells:
            await self._shells.popitem()[1].aclose()
        await run_sync(self._files.remove)

    async def _shell(self, request: messages.OpenShell) -> Shell | NoShell:
        async with self._opening:
            if request.id in self._shells:
                return self._shells[request.id]
            top = self._files.workspace.boundary
            workspace = replace(
                self._files.workspace,
                scopes=tuple(top / path for path in request.scopes),
                frozen=tuple(top / path for path in request.frozen),
            )
            access = ShellAccess.model_validate(request.access)
            callbacks = self._callbacks(request.id)
            shell = await open_shell(
                self._home, self._settings, workspace, access, writable=request.writable, callbacks=callbacks
            )
            if isinstance(shell, Shell):
                self._shells[request.id] = shell
            return shell

    def _callbacks(self, shell_id: int) -> ShellCallbacks:
        def send(event: Event) -> None:
            self._events.setdefault(shell_id, []).append(event)
            self._notify()

        async def approve(request: str) -> str | None:
            number = next(self._question_ids)
            send(Event(kind="question", text=request, id=number))
            while number not in self._answers:
                await self._changed.wait()
            return self._answers.pop(number)

        def denied(host: str, denial: Denied) -> None:
            send(Event(kind="denial", text=str(denial), host=host, remedy=denial.remedy))

        return ShellCallbacks(approve, denied, lambda text: send(Event(kind="warning", text=text)))

    async def _start(self, request: messages.Start) -> None:
        shell = await self._shell(request.shell)
        if isinstance(shell, NoShell):
            raise OSError(f"{shell.reason} {shell.remedy}")
        if not os.path.isdir(self._files.workspace.boundary / request.workdir):
            raise OSError(f"workdir {request.workdir} is not a folder")
        running = _Running(request.shell.id)
        self._running[request.id] = running
        self._tasks.start(partial(self._attend, request, shell, running))

    async def _attend(self, request: messages.Start, shell: Shell, running: _Running) -> None:
        async def read(stream: ByteReceiveStream) -> None:
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                async for chunk in stream:
                    running.output.add(chunk)
                    self._notify()

        async def wait(command: Command) -> None:
            with running.scope:
                await (command.wait() if request.is_background else shell.wait_in_foreground(command, math.inf))

        workdir = self._files.workspace.boundary / request.workdir
        starting = shell.start(request.command, workdir=workdir, env=request.env, network=request.network)
        try:
            ending = await collect(starting, read, wait)
        except Exception as error:
            _logger.exception("A command failed on the node.")
            ending = Exit(None, (f"[The node failed to run it: {error}]",))
        notes = list(ending.notes)
        if running.scope.cancelled_caught and not running.is_stop_requested:
            notes.append(f"[Stopped, as the node heard nothing from the server for {MAX_SILENT_SECONDS} seconds.]")
        running.ended = Ended(code=ending.code, notes=notes)
        self._notify()

    async def _poll(self, number: int) -> Progress:
        running = self._running[number]
        running.scope.deadline = anyio.current_time() + MAX_SILENT_SECONDS
        with anyio.move_on_after(_POLL_SECONDS):
            while not (running.output.pending or running.ended or running.shell_id in self._events):
                await self._changed.wait()
        if running.ended:
            del self._running[number]
        events = self._events.pop(running.shell_id, [])
        return Progress(output=running.output.take(), events=events, ended=running.ended)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _described(shell: Shell | NoShell) -> Message:
    if isinstance(shell, NoShell):
        return messages.ShellRefused(reason=shell.reason, remedy=shell.remedy)
    return messages.ShellOpened(sandbox=shell.sandbox, language=shell.language, is_network_open=shell.network.open)
