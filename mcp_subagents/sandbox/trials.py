"""Tries the ordinary things that sandboxes are known to break, so that `doctor` can name the one that fails here."""

import shlex
import tempfile
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from mcp_subagents.process.interpreters import find_interpreter, on_path, own_python
from mcp_subagents.sandbox.base import NoShell, Shell
from mcp_subagents.sandbox.shell import open_shell
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import Settings
from mcp_subagents.text import one_line
from mcp_subagents.workspace.workspace import Workspace

_SECONDS = 60
_LOCAL_SERVER = """\
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname(), timeout=10)"""
_PROCESS_POOL = """\
from concurrent.futures import ProcessPoolExecutor
assert ProcessPoolExecutor(1).submit(abs, -1).result() == 1"""
_FOLDERS_ABOVE = """\
import os, pathlib
for folder in list(pathlib.Path.cwd().parents)[:2]:
    os.listdir(folder)"""


@dataclass(frozen=True, slots=True)
class FailedTrial:
    what: str
    message: str
    """The last line that it printed."""


async def failed_trials(settings: Settings) -> list[FailedTrial]:
    """Runs each in a scratch workspace that lies, as a worktree does, inside our hidden folders."""
    if find_interpreter().language == "PowerShell":
        return []
    with tempfile.TemporaryDirectory(prefix="mcp-subagents-trial-") as name:
        home = Home(Path(name).resolve(), Path(name).resolve())
        top = home.state("worktrees") / "task"
        top.mkdir(parents=True)
        shell = await open_shell(home, settings, Workspace(top, top, top, top, writable=True), None, writable=True)
        if isinstance(shell, NoShell):
            return []
        async with aclosing(shell):
            outcomes = [await _try(shell, what, command) for what, command in _trials().items()]
    return [failure for failure in outcomes if failure]


def _trials() -> dict[str, str]:
    python = f"{shlex.quote(Path(own_python()).as_posix())} -I -S -c"
    trials = {
        "mktemp": 'file=$(mktemp) && folder=$(mktemp -d -t trial.XXXXXX) && rm -r "$file" "$folder"',
        "A here-document in a read-only folder": "cd / && /bin/sh -c 'cat <<END\ntext\nEND'",
        "A Python process pool": f"{python} {shlex.quote(_PROCESS_POOL)}",
        "Opening the folders above a worktree, as Bun does,": f"{python} {shlex.quote(_FOLDERS_ABOVE)}",
        "Connecting to a server that the command started": f"{python} {shlex.quote(_LOCAL_SERVER)}",
    }
    programs = {"git": "git --version", "node": "node -e 0", "go": "go version", "uv": "uv python list --offline"}
    return trials | {f"`{command}`": command for program, command in programs.items() if on_path(program)}


async def _try(shell: Shell, what: str, command: str) -> FailedTrial | None:
    done = await shell.run(command, timeout=_SECONDS, max_chars=2000)
    if done.exit_code == 0:
        return None
    last_line = done.output.strip().rpartition("\n")[2]
    return FailedTrial(what, one_line(last_line, 300) or f"exit code {done.exit_code}")
