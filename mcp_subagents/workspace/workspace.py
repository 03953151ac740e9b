"""The folders that a task's tools work in, and how a model's path becomes a real one."""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import anyio

from mcp_subagents.agents.catalog.places import project_and_parents
from mcp_subagents.errors import ToolError, WorkspaceError
from mcp_subagents.git.checkout import find_checkout
from mcp_subagents.git.lfs import checkout_environment
from mcp_subagents.workspace.view import Mounts, Placement, View

_MAX_LINKS = 40
_HOME = re.compile(r'~(?=/)|\$HOME\b"?|\$\{HOME\}"?')


class ClosedPaths(Protocol):
    """Files and folders that commands may not change, or create."""

    def covers(self, path: Path) -> bool: ...

    def find(self) -> dict[Path, str | None]:
        """Those that exist, each with its target if it is a link, and folders that cannot be searched. Blocking."""


class WriteObserver(Protocol):
    """Follows what an agent does to files, to tell its changes from everyone else's. Both methods block."""

    def writing(self, path: Path) -> None:
        """A file tool is about to change or create `path`, which may lie outside the workspace."""

    def acting(self, *, is_announced: bool = False) -> AbstractContextManager[None]:
        """Surrounds anything of the agent's that may change files. Several may overlap.

        If it `is_announced`, it changes only the files for which it calls `writing`.
        """


@dataclass(frozen=True, slots=True)
class Workspace:
    """All paths are absolute, with symlinks resolved."""

    cwd: Path
    """The project's folder as the agent sees it. Commands start here and relative paths begin here."""
    boundary: Path
    """The worktree's top level, or `cwd` when the task works in place."""
    user_project: Path
    """The user's own project folder."""
    user_boundary: Path
    """The user's folder that `boundary` stands for."""
    writable: bool = False
    scopes: tuple[Path, ...] = ()
    """Where writes may go. Empty means all of `boundary`."""
    git_dirs: tuple[Path, ...] = ()
    """This workspace's git directory, then the common one if that differs. Empty outside git."""
    shared: tuple[Path, ...] = ()
    """Folders of the user's, such as a skill's, that are read where they are and never written."""
    frozen: tuple[Path, ...] = ()
    """Paths inside `boundary` that commands must not change, such as the scripts of hooks."""
    denied: ClosedPaths | None = None
    """What rules close to edits. Only a full sandbox can keep commands from these."""
    memory: Path | None = None
    """The agent's memory folder. It stays in the user's checkout, so a path into a worktree's copy leads there."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that commands need in order to run this workspace's code."""
    view: View | None = None
    """What a sandbox must arrange if this is a worktree."""
    observer: WriteObserver | None = None

    @property
    def is_worktree(self) -> bool:
        return self.boundary != self.user_boundary

    @property
    def is_scoped(self) -> bool:
        return bool(self.scopes) and self.boundary not in self.scopes

    @property
    def mounts(self) -> Mounts | None:
        return self.view.provisions().mounts if self.view else None

    def resolve(self, text: str) -> Path:
        """The real file that a model means, which may lie outside the workspace."""
        if "\0" in text:
            raise ToolError("A path cannot contain a NUL character.")
        try:
            named = os.path.join(self.cwd, os.path.expanduser(text))
            path = self._in_worktree(Path(named)) if self.is_worktree else Path(os.path.realpath(named))
            if self.memory and (own := self.in_checkout(path)).is_relative_to(self.memory):
                real = Path(os.path.realpath(own))
                path = real if real.is_relative_to(self.memory) else path
        except (OSError, ValueError) as error:
            raise ToolError(f"That is not a usable path: {error}") from error
        return path

    def locate(self, path: Path) -> Path:
        """Where this process must open `path` to see what commands see. Never resolve or show the result."""
        return self.mounts.merged / path.relative_to(self.boundary) if self.mounts and self.contains(path) else path

    def as_commands_see(self, path: Path) -> Path:
        """The name that commands have for `path`. They can also use its own."""
        return self.in_checkout(path) if self.view and self.view.placement is Placement.MOUNTED else path

    def misdirection(self, command: str) -> str | None:
        """Why `command` must not run, if it names the user's checkout and that is not where it sees the worktree."""
        if not self.view or self.view.placement is Placement.MOUNTED:
            return None
        text = command.replace("\\ ", " ")
        if self.view.placement is Placement.APART:
            text = _HOME.sub(lambda _: Path.home().as_posix(), text)
        if not self.view.names_checkout(text):
            return None
        return (
            f"it names the user's checkout, {self.user_boundary}, which on this system is not the task's copy. "
            "Use paths relative to the project."
        )

    def contains(self, path: Path) -> bool:
        return is_under(path, self.boundary)

    def in_checkout(self, path: Path) -> Path:
        """The user's own file that a worktree's file stands for."""
        in_worktree = self.is_worktree and self.contains(path)
        return self.user_boundary / path.relative_to(self.boundary) if in_worktree else path

    def show(self, path: Path) -> str:
        """The shortest name by which a model can refer to `path`."""
        if is_under(path, self.cwd):
            return "/".join(path.parts[len(self.cwd.parts) :]) or "."
        return Path(os.path.relpath(path, self.cwd)).as_posix() if self.contains(path) else str(path)

    def _in_worktree(self, named: Path) -> Path:
        # Only overlays hold links that this process cannot follow, and they need Linux.
        path = self._follow_links(named) if self.mounts else Path(os.path.realpath(named))
        if is_under(path, self.user_boundary) and not self._stays_with_the_user(path):
            return Path(os.path.realpath(self.boundary / path.relative_to(self.user_boundary)))
        return path

    def _follow_links(self, named: Path) -> Path:
        """Resolves a path as a command would, to which the worktree and its overlays lie where the checkout does."""
        path = Path(named.anchor)
        names = list(reversed(named.parts[1:]))
        links = 0
        while names:
            name = names.pop()
            if name == "..":
                path = self.user_boundary.parent if path == self.boundary else path.parent
                continue
            path = path / name
            if path == self.user_boundary and not self._stays_with_the_user(path.joinpath(*reversed(names))):
                path = self.boundary
            elif links < _MAX_LINKS and os.path.islink(self.locate(path)):
                links += 1
                target = Path(os.readlink(self.locate(path)))
                path = Path(target.anchor) if target.anchor else path.parent
                names += reversed(target.parts[1:] if target.anchor else target.parts)
        return path

    def _stays_with_the_user(self, path: Path) -> bool:
        """A skill's folder does, and so does the worktree itself if the state folder is in the checkout."""
        return ".." not in path.parts and any(is_under(path, folder) for folder in (self.boundary, *self.shared))


def reading_workspace(project: Path) -> Workspace:
    git_dirs = checkout.git_dirs if (checkout := find_checkout(project)) else ()
    return Workspace(project, project, project, project, git_dirs=git_dirs, env=checkout_environment(git_dirs))


def is_under(path: Path, folder: Path) -> bool:
    """`path.is_relative_to(folder)` at a fifth of its cost, as each tool call and each search result asks often."""
    return (os.path.normcase(path) + os.sep).startswith(os.path.normcase(folder).rstrip(os.sep) + os.sep)


def resolve_scopes(root: Path, scopes: Sequence[str]) -> tuple[Path, ...]:
    resolved = tuple(Path(os.path.realpath(root / scope)) for scope in scopes)
    for scope, path in zip(scopes, resolved, strict=True):
        if not path.is_relative_to(root):
            raise WorkspaceError(f"The write scope {scope!r} leads outside the project. Name a path inside it.")
    return resolved


class Spellings:
    """Rules speak of the user's checkout, and may have been written for any folder from the project up to its top."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        folders = project_and_parents(workspace.user_project) or [workspace.user_project]
        self._bases = [os.path.join(folder, "") for folder in folders]

    def of(self, path: Path) -> tuple[str, ...]:
        """Relative to the project, then to each folder above it, then absolute."""
        users = str(self._workspace.in_checkout(path))
        names = [users.removeprefix(base) for base in self._bases if users.startswith(base)]
        if self._workspace.contains(path):
            names.insert(0, self._workspace.show(path))
        elif names and not users.startswith(self._bases[0]):
            names.insert(0, os.path.relpath(users, self._workspace.user_project))
        return tuple(dict.fromkeys(name.replace(os.sep, "/") for name in (*names, users)))


@asynccontextmanager
async def acting_in(workspace: Workspace, *, may_write: bool = True, is_announced: bool = False) -> AsyncIterator[None]:
    """What changes inside this block is the agent's doing, and so can be discarded."""
    if not (may_write and workspace.observer):
        yield
        return
    action = ExitStack()
    await anyio.to_thread.run_sync(action.enter_context, workspace.observer.acting(is_announced=is_announced))
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(action.close)
