"""Bash runs a command in the task's shell. BashOutput reads a background command, or the whole of a long output."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import anyio
from anyio.to_thread import run_sync
from pydantic import AliasChoices, Field

from mcp_subagents.errors import ToolError
from mcp_subagents.process.output import shorten
from mcp_subagents.sandbox.base import BackgroundCommand, Shell
from mcp_subagents.text import clip, one_line
from mcp_subagents.tools.arguments import Unlisted
from mcp_subagents.tools.base import Arguments, Effect, Output, Tool, ToolContext, tool_spec

DEFAULT_SECONDS = 120
MAX_SECONDS = 1800
MAX_RUNNING = 8
MAX_KEPT_OUTPUTS = 8
_ROOM_FOR_NOTES = 300
_STARTING_SECONDS = 1
_MAX_HOSTS_CHARS = 200
# OpenAI's models are used to a shell that has it.
_NO_PATCH_COMMAND = re.compile(r"\bapply_?patch: (?:command )?not found")

Seconds = Annotated[float | None, Field(ge=0, allow_inf_nan=False)]
_BACKGROUND = AliasChoices("run_in_background", "is_background", "background")


class BashArguments(Arguments):
    command: str
    timeout: Seconds = Field(default=None, description=f"Seconds (default {DEFAULT_SECONDS}, max {MAX_SECONDS})")
    workdir: str = Field(default="", validation_alias=AliasChoices("workdir", "cwd", "dir_path", "directory"))
    run_in_background: bool = Field(default=False, validation_alias=_BACKGROUND)


class _ForegroundArguments(BashArguments):
    run_in_background: Unlisted[bool] = Field(default=False, validation_alias=_BACKGROUND)


class BashOutputArguments(Arguments):
    id: int = Field(validation_alias=AliasChoices("id", "bash_id", "shell_id"))
    offset: int | None = Field(default=None, ge=0, description="First line")
    contains: str = ""
    wait: Seconds = Field(default=None, description="Seconds to wait for its end")
    stop: bool = False


@dataclass(slots=True)
class _Background:
    command: BackgroundCommand
    unread_from: int = 0
    """The byte at which the line begins that the agent has not seen whole."""


class _Outputs:
    """What BashOutput can read, by id: background commands, and the text of outputs that were cut."""

    def __init__(self) -> None:
        self._kept: dict[int, _Background | str] = {}
        self._last_id = 0

    def running(self) -> list[int]:
        return [number for number, it in self._kept.items() if isinstance(it, _Background) and not it.command.exit]

    def add(self, output: _Background | str) -> int:
        self._last_id += 1
        self._kept[self._last_id] = output
        running = self.running()
        for number in [number for number in self._kept if number not in running][:-MAX_KEPT_OUTPUTS]:
            del self._kept[number]
        return self._last_id

    def get(self, number: int) -> _Background | str:
        if number not in self._kept:
            known = ", ".join(map(str, self._kept)) or "none"
            raise ToolError(f"No output {number} is kept from this run (ids: {known}). Run the command again.")
        return self._kept[number]


class Bash(Tool[BashArguments]):
    """Runs a command and waits for it, or starts it in the background."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._outputs = _Outputs()
        self.output_tool = BashOutput(shell, self._outputs)
        """It comes with Bash, and no rule of its own governs it."""
        self.writes = shell.writable
        self.arguments = BashArguments if shell.has_background else _ForegroundArguments
        self.spec = tool_spec("Bash", _describe(shell), self.arguments)

    def effects(self, args: BashArguments, context: ToolContext) -> Sequence[Effect]:
        return [Effect("bash", _as_typed(args.command, _workdir(args, context, self._shell), context))]

    async def run(self, args: BashArguments, context: ToolContext) -> Output:
        if not args.command.strip():
            raise ToolError("The command is empty.")
        workdir = _workdir(args, context, self._shell)
        command = args.command
        if why := context.workspace.misdirection(command):
            raise ToolError(f"Nothing was run: {why}")
        if args.run_in_background:
            lines, exit_code = await self._start(command, workdir, args, context)
            is_error = bool(exit_code)
        else:
            lines, exit_code = await self._run(command, workdir, args, context)
            is_error = exit_code != 0
        return Output(_joined(lines), is_error=is_error, command=(_as_typed(command, workdir, context), exit_code))

    async def _run(
        self, command: str, workdir: Path | None, args: BashArguments, context: ToolContext
    ) -> tuple[list[str], int | None]:
        seconds = timeout_seconds(args.timeout)
        done = await self._shell.run(command, timeout=seconds, max_chars=_room(context), workdir=workdir)
        lines = [done.output]
        if done.cut:
            lines.append(f"[BashOutput with id={self._outputs.add(done.whole)} pages or searches the rest.]")
        if done.timed_out:
            other = " A server needs run_in_background." if self._shell.has_background else ""
            lines.append(f"[Stopped after {seconds:g} seconds. timeout can be up to {MAX_SECONDS}.{other}]")
        elif done.exit_code:
            lines.append(f"[Exit code {done.exit_code}]")
        if _NO_PATCH_COMMAND.search(done.output):
            lines.append("[There is no apply_patch command here. Change files with the tool that you have for it.]")
        if done.exit_code != 0 and (cause := self._shell.explain(done.output)):
            lines.append(f"[Sandbox: {cause}]")
        return lines, done.exit_code

    async def _start(
        self, command: str, workdir: Path | None, args: BashArguments, context: ToolContext
    ) -> tuple[list[str], int | None]:
        if not self._shell.has_background:
            raise ToolError(
                "Nothing was run: this task works in place, where a command cannot outlast its call. Start the server"
                " with `&` in the command that uses it."
            )
        if len(running := self._outputs.running()) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} background commands are running (ids {running}). Stop one with BashOutput.")
        seconds = timeout_seconds(args.timeout) if args.timeout else math.inf
        background = _Background(self._shell.start_background(command, workdir=workdir, timeout=seconds))
        number = self._outputs.add(background)
        with anyio.move_on_after(_STARTING_SECONDS):
            await background.command.ended.wait()
        ending = background.command.exit
        lines = await _news(background, number, self._shell, context)
        return lines, ending.code if ending else None


class BashOutput(Tool[BashOutputArguments]):
    """Reads what a command printed, and stops a background one."""

    arguments = BashOutputArguments

    def __init__(self, shell: Shell, outputs: _Outputs) -> None:
        self._shell = shell
        self._outputs = outputs
        description = "Read a cut output, or what is new from a background command, or stop that."
        self.spec = tool_spec("BashOutput", description, BashOutputArguments)

    def effects(self, args: BashOutputArguments, context: ToolContext) -> Sequence[Effect]:
        return []

    async def run(self, args: BashOutputArguments, context: ToolContext) -> Output:
        kept = self._outputs.get(args.id)
        if isinstance(kept, str):
            return Output(_joined(await run_sync(_page, kept, args, _room(context))))
        if args.wait:
            with anyio.move_on_after(timeout_seconds(args.wait)):
                await kept.command.ended.wait()
        if args.stop:
            await kept.command.stop()
        if args.offset is None and not args.contains:
            return Output(_joined(await _news(kept, args.id, self._shell, context)))
        state = _state(kept.command, args.id)
        page = await run_sync(_page, await kept.command.output.displayed(), args, _room(context))
        return Output(_joined([*page, *state]))


def timeout_seconds(asked: float | None) -> float:
    if not asked:
        return DEFAULT_SECONDS
    # Other products count in milliseconds, and models bring the habit: 5000 is five seconds, while 7200 is two hours.
    in_milliseconds = asked >= 5000 and (asked % 500 == 0 or asked > 86_400)
    return min(asked / 1000 if in_milliseconds else asked, MAX_SECONDS)


def _workdir(args: BashArguments, context: ToolContext, shell: Shell) -> Path | None:
    """None for the workspace's own folder."""
    if not args.workdir:
        return None
    workspace = context.workspace
    folder = workspace.resolve(args.workdir)
    if not workspace.contains(folder):
        raise ToolError(f"Nothing was run: workdir {one_line(args.workdir, 200)} is outside the workspace.")
    if not shell.is_remote and not os.path.isdir(workspace.locate(folder)):
        raise ToolError(f"Nothing was run: workdir {one_line(args.workdir, 200)} is not a folder.")
    return None if folder == workspace.cwd else folder


def _as_typed(command: str, workdir: Path | None, context: ToolContext) -> str:
    """Rules, approvals and the evidence all see where a command runs, as if it began with `cd`."""
    return f"cd {shlex.quote(context.workspace.show(workdir))} && {command}" if workdir else command


async def _news(background: _Background, number: int, shell: Shell, context: ToolContext) -> list[str]:
    """The output that the agent has not seen, and the command's state."""
    command = background.command
    ending = command.exit
    state = _state(command, number)
    start = background.unread_from
    background.unread_from = command.output.total if ending else command.output.last_line_start
    text = await command.output.displayed(start)
    lines = [shorten(text, _room(context), command.output.total - start)]
    if len(text) > _room(context):
        lines.append("[offset pages and contains searches the rest.]")
    if ending and ending.code and (cause := shell.explain(lines[0])):
        state.append(f"[Sandbox: {cause}]")
    return [*lines, *state]


def _state(command: BackgroundCommand, number: int) -> list[str]:
    if command.exit is None:
        return [f"[Running in the background until you report. BashOutput with id={number} reads or stops it.]"]
    return [*command.exit.notes, "[Stopped]" if command.exit.code is None else f"[Exit code {command.exit.code}]"]


def _page(text: str, args: BashOutputArguments, room: int) -> list[str]:
    """Numbered lines from `offset` on. One that is longer than half the room counts as several. Blocking."""
    width = max(room // 2, 1)
    lines = [
        line[at : at + width] for line in text.removesuffix("\n").split("\n") for at in range(0, len(line) or 1, width)
    ]
    wanted = args.contains.casefold()
    shown: list[str] = []
    for number in range(max(args.offset or 1, 1), len(lines) + 1):
        if wanted not in lines[number - 1].casefold():
            continue
        row = f"{number}\t{lines[number - 1]}"
        room -= len(row) + 1
        if room < 0 and shown:
            return [*shown, f"[{len(lines):,} lines in all. Go on with offset={number}.]"]
        shown.append(row)
    return shown or [f"[None of its {len(lines):,} lines fits that.]"]


def _room(context: ToolContext) -> int:
    return max(context.max_chars - _ROOM_FOR_NOTES, context.max_chars // 2)


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(filter(None, (line.rstrip("\n") for line in lines))) or "(no output)"


def _describe(shell: Shell) -> str:
    sentences = [f"Run a {shell.language} command. Each starts afresh in the workspace; `&` jobs end with it."]
    if not shell.writable:
        sentences.append("Read-only, except caches and $TMPDIR.")
    elif shell.sandbox != "off":
        sentences.append("Writes only to the workspace and $TMPDIR.")
    if shell.is_remote:
        sentences.append("It runs on another machine: only Bash sees the ignored files there, which last for this run.")
    if not shell.network.open:
        reachable = [*(f"localhost:{port}" for port in shell.network.ports), *shell.network.hosts]
        sentences.append(
            f"No network except {clip(', '.join(reachable), _MAX_HOSTS_CHARS)}." if reachable else "No network."
        )
    return " ".join(sentences)
