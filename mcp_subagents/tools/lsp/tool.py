"""The Lsp tool, and the check that names the errors which an edit brought in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio
from pydantic import AliasChoices, Field

from mcp_subagents.errors import ToolError
from mcp_subagents.process.tasks import LastingTasks
from mcp_subagents.sandbox.base import Shell
from mcp_subagents.settings.schema import LspServer
from mcp_subagents.tools.arguments import FilePath, tool_spec
from mcp_subagents.tools.base import AnyTool, Effect, EquivalentCall, Output, PathArguments, Tool, ToolContext
from mcp_subagents.tools.lsp.queries import MAX_RESULTS, Queries, describe
from mcp_subagents.tools.lsp.session import ERROR, Diagnostic, Session
from mcp_subagents.tools.output import fitting, room

CHECK_SECONDS = 20.0
"""For the diagnostics before an edit, and again for those after it."""
MAX_CHECKED_FILES = 10
MAX_OTHER_FILES = 3
"""Checked beside the changed ones, since a change can break the files that use it."""
MAX_NEW_ERRORS = 10


class LspArguments(PathArguments):
    operation: Literal["definition", "references", "hover", "symbols", "diagnostics"]
    file_path: FilePath
    symbol: str = Field(default="", max_length=500, validation_alias=AliasChoices("symbol", "name", "query"))
    line: int = Field(default=0, ge=0)


class Lsp(Tool[LspArguments]):
    """Asks the run's language servers. Each starts on first use, and `aclose` ends them."""

    arguments = LspArguments

    def __init__(self, servers: Mapping[str, LspServer], shell: Shell) -> None:
        """`servers` holds the one for each file extension."""
        self._servers = servers
        self._shell = shell
        self._sessions: dict[tuple[str, ...], Session] = {}
        self._recent: list[Path] = []
        self._tasks = LastingTasks()
        self._one_at_a_time = anyio.Lock()
        self.spec = tool_spec(
            "Lsp",
            f"Ask the language server about a file ({' '.join(servers)}). definition, references and hover need "
            "symbol, a name in that file such as parse or Parser.parse; line picks one of several. symbols outlines "
            "the file or, with symbol, searches the project. diagnostics lists the file's errors.",
            LspArguments,
        )

    def effects(self, args: LspArguments, context: ToolContext) -> Sequence[Effect]:
        path = args.resolve_once(context.workspace, args.file_path)
        return [Effect(key, context.workspace.show(path), path) for key in ("lsp", "read")]

    async def run(self, args: LspArguments, context: ToolContext) -> Output:
        path = args.resolve_once(context.workspace, args.file_path)
        if path.suffix not in self._servers:
            raise ToolError(f"Lsp takes a file that ends in {' '.join(self._servers)}.")
        if not args.symbol.strip() and args.operation not in ("symbols", "diagnostics"):
            raise ToolError(f"{args.operation} needs symbol, a name in that file.")
        async with self._one_at_a_time:
            session = self._running(path) or self._start(self._servers[path.suffix], context)
            lines = await _answer(Queries(session, context, path, await session.prepare(path)), args)
        self.note_use([path])
        shown = fitting(lines[:MAX_RESULTS], room(context.max_chars))
        if len(shown) < len(lines):
            shown.append(f"[{len(lines) - len(shown)} more are left out.]")
        return Output("\n".join(shown) or f"The language server found no {args.operation}.")

    def note_use(self, paths: Sequence[Path]) -> None:
        self._recent = list(dict.fromkeys([*paths, *self._recent]))

    def used_beside(self, paths: Sequence[Path]) -> list[Path]:
        """The other files of the same servers that the agent last asked about or changed."""
        servers = [self._servers[path.suffix] for path in paths if path.suffix in self._servers]
        others = [path for path in self._recent if path not in paths and self._servers.get(path.suffix) in servers]
        return others[:MAX_OTHER_FILES]

    async def errors(self, paths: Sequence[Path]) -> dict[Path, list[Diagnostic]]:
        """Those of each file whose server is running and answers in time."""
        found = {}
        with anyio.move_on_after(CHECK_SECONDS):
            async with self._one_at_a_time:
                for path in paths:
                    if session := self._running(path):
                        with suppress(ToolError, OSError):
                            await session.prepare(path)
                            if (diagnostics := await session.diagnostics(path)) is not None:
                                found[path] = [each for each in diagnostics if each.severity == ERROR]
        return found

    async def aclose(self) -> None:
        await self._tasks.aclose()

    def _running(self, path: Path) -> Session | None:
        server = self._servers.get(path.suffix)
        session = self._sessions.get(server.command) if server else None
        return session if session and not session.connection.has_ended else None

    def _start(self, server: LspServer, context: ToolContext) -> Session:
        session = Session(server, context)
        self._sessions[server.command] = session
        self._tasks.start(partial(session.connection.serve, self._shell, server.command))
        return session


class CheckedEdit(Tool[Any]):
    """A tool that changes files, whose result also names the errors that the change brought in."""

    writes = True

    def __init__(self, tool: AnyTool, lsp: Lsp) -> None:
        self.spec = tool.spec
        self.arguments = tool.arguments
        self._tool = tool
        self._lsp = lsp

    def effects(self, args: Any, context: ToolContext) -> Sequence[Effect]:
        return self._tool.effects(args, context)

    def equivalent_calls(self, args: Any) -> Sequence[EquivalentCall]:
        return self._tool.equivalent_calls(args)

    async def run(self, args: Any, context: ToolContext) -> Output:
        touched = [effect.path for effect in self.effects(args, context) if effect.path]
        changed = list(filter(context.may_read, touched))[:MAX_CHECKED_FILES]
        paths = [*changed, *filter(context.may_read, self._lsp.used_beside(changed))]
        existing = [path for path in paths if context.workspace.locate(path).exists()]
        before = await self._lsp.errors(existing)
        output = await self._tool.run(args, context)
        self._lsp.note_use(changed)
        # Without the errors that a file had, the new ones cannot be told.
        after = await self._lsp.errors([path for path in paths if path in before or path not in existing])
        new = [
            describe(context.workspace.show(path), error)
            for path, errors in after.items()
            for error in _added(before.get(path, []), errors)
        ]
        if not new:
            return output
        more = [f"[and {len(new) - MAX_NEW_ERRORS} more]"] if len(new) > MAX_NEW_ERRORS else []
        return replace(output, text="\n".join([output.text, "This brought in errors:", *new[:MAX_NEW_ERRORS], *more]))


async def _answer(queries: Queries, args: LspArguments) -> list[str]:
    match args.operation:
        case "definition":
            return await queries.definition(args.symbol, args.line)
        case "references":
            return await queries.references(args.symbol, args.line)
        case "hover":
            return await queries.hover(args.symbol, args.line)
        case "symbols":
            return await queries.search(args.symbol) if args.symbol else await queries.outline()
        case "diagnostics":
            return await queries.diagnostics()


def _added(before: list[Diagnostic], after: list[Diagnostic]) -> list[Diagnostic]:
    """Errors are compared by message, since an edit moves lines. One that has not moved is taken for the old one."""
    known = Counter(error.message for error in before)
    added = []
    for error in sorted(after, key=lambda error: error not in before):
        known[error.message] -= 1
        if known[error.message] < 0:
            added.append(error)
    return added
