"""Adds to a tool's result the instructions for the files that the call touched. The prompt before it stays as it is."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

import anyio.to_thread

from mcp_subagents.agents.instructions.layout import ForPaths
from mcp_subagents.agents.instructions.reader import Instruction, Instructions, Section
from mcp_subagents.errors import ToolError
from mcp_subagents.messages import ToolResult
from mcp_subagents.text import scrub
from mcp_subagents.tools.base import Effect, ToolContext
from mcp_subagents.tools.search.patterns import matcher
from mcp_subagents.util.files import parents

_FILE_TOOLS = ("Read", "Edit", "Write", "ApplyPatch")
_OPENING = re.compile(r'^<instructions from="(.+)" for="', re.MULTILINE)


def instructions_in(result: ToolResult) -> list[str]:
    """The names of the instruction files that a result brought."""
    return _OPENING.findall(result.text) if result.name in _FILE_TOOLS and "<instructions" in result.text else []


class LateInstructions:
    """Delivers the files of subfolders, and rules that are limited to paths, when an agent first needs them."""

    def __init__(self, instructions: Instructions, given: set[str]) -> None:
        """`given` names the files that are in the model's context. Its owner empties it when that is compacted."""
        self._instructions = instructions
        self._given = given
        self._lock = threading.Lock()
        self._folders_without: set[Path] = set()
        """Those whose files no late instruction can cover, which saves most calls a trip to a thread."""

    async def after(self, tool: str, effects: Sequence[Effect], context: ToolContext) -> str:
        if tool not in _FILE_TOOLS:
            return ""
        files = [context.workspace.in_checkout(effect.path) for effect in effects if effect.path]
        if self._folders_without.issuperset(file.parent for file in files):
            return ""
        return await anyio.to_thread.run_sync(self._take, files, context.max_chars)

    def _take(self, files: Sequence[Path], max_chars: int) -> str:
        with self._lock:
            folders = {file.parent for file in files}
            self._folders_without.update(each for each in folders if not self._instructions.near(each / "any file"))
            covering = {
                each.name: each for file in files for each in self._instructions.near(file) if _covers(each, file)
            }
            due = []
            for name, each in covering.items():
                # Those that were given in an earlier run are expanded too, so that no other file imports them again.
                text = self._instructions.text_of(each)
                if text and name not in self._given and each.found.path not in files:
                    due.append(Section(name, text, each.found.rank))
            self._given.update(section.name for section in due)
            sections = self._instructions.fit(due, max_chars)
            return "\n\n".join(_block(covering[section.name], section.text) for section in sections)


def _covers(instruction: Instruction, file: Path) -> bool:
    """As in .gitignore: a folder brings its contents, and a later `!glob` makes an exception."""
    if not isinstance(instruction.applies, ForPaths):
        return True
    path = file.relative_to(instruction.found.folder).as_posix()
    for glob in reversed(instruction.applies.globs):
        try:
            matches = matcher(glob.removeprefix("!"))
        except ToolError:
            # The glob is too large to test, and a rule too many does less harm than one missed.
            return True
        if any(map(matches, [*parents(path), path])):
            return not glob.startswith("!")
    return False


def _block(instruction: Instruction, text: str) -> str:
    scope = ", ".join(instruction.applies.globs) if isinstance(instruction.applies, ForPaths) else "its folder"
    return scrub(f'<instructions from="{instruction.name}" for="{scope}">\n{text}\n</instructions>')
