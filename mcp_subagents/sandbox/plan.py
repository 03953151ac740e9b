"""What one command may read and write. Each backend enforces the same plan, as far as it is able."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

import mcp_subagents
from mcp_subagents.sandbox.closed_paths import closed_for_policy
from mcp_subagents.sandbox.credentials import credential_paths, script_folders
from mcp_subagents.settings.home import Home
from mcp_subagents.workspace.view import Placement
from mcp_subagents.workspace.workspace import Workspace

Access = Literal["read", "write", "hidden"]
Areas = Mapping[Path, Access]
"""Access to a path is that of the deepest area around it, and "read" if there is none."""
Capability = Literal["closed_paths", "network"]
"""What a backend can do besides confining writes: close a path inside a writable folder, and close the network."""
FULL: frozenset[Capability] = frozenset({"closed_paths", "network"})

_PACKAGE = Path(mcp_subagents.__file__).resolve().parent
_FILE_ENDING = re.compile(r"\.(?!d$)[A-Za-z]\w*")


@dataclass(frozen=True, slots=True)
class Network:
    """What a command may connect to, besides servers that the task's own commands started."""

    open: bool = False
    """Everything. The other fields then have no effect."""
    ports: Sequence[int] = ()
    """Ports of the host's loopback."""
    hosts: Sequence[str] = ()
    """Hosts that the server's proxy connects to without asking."""


@dataclass(frozen=True, slots=True)
class Plan:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    areas: Areas
    private: Path
    """The shell's private folder, where a backend may keep files of its own."""
    network: Network
    sources: Mapping[Path, Path] = field(default_factory=dict)
    """What to show at each of these paths and below it, in place of what is there. Only bubblewrap is given any."""


class Backend(Protocol):
    name: str
    enforces: frozenset[Capability]

    def wrap(self, plan: Plan) -> list[str]:
        """The command line that runs `plan.argv` confined. Blocking."""


def access_to(path: Path, areas: Areas) -> Access:
    return next((areas[folder] for folder in (path, *path.parents) if folder in areas), "read")


def source_of(path: Path, sources: Mapping[Path, Path]) -> Path:
    folder = next((folder for folder in (path, *path.parents) if folder in sources), None)
    return sources[folder] / path.relative_to(folder) if folder else path


def at_checkouts_path(plan: Plan, workspace: Workspace) -> Plan:
    """`plan`, with the worktree also shown where the checkout is, which covers that and the repository in it."""
    assert workspace.view
    areas = {path: access for path, access in plan.areas.items() if not path.is_relative_to(workspace.user_boundary)}
    sources = dict(plan.sources)
    for path in filter(workspace.contains, plan.areas):
        areas[workspace.in_checkout(path)] = plan.areas[path]
        sources[workspace.in_checkout(path)] = source_of(path, plan.sources)
    for link, repository in workspace.view.provisions().repositories.items():
        areas[link] = "read"
        sources[link] = repository
    return replace(plan, cwd=workspace.in_checkout(plan.cwd), areas=areas, sources=sources)


def outermost_first(areas: Areas) -> list[tuple[Path, Access]]:
    return sorted(areas.items(), key=lambda area: (len(area[0].parts), area[0]))


def pinned_folders(areas: Areas) -> set[Path]:
    """Writable folders that hold a closed area. Renaming one would carry the area away and free its name."""
    closed = (path for path, access in areas.items() if access != "write")
    return {folder for path in closed for folder in path.parents if access_to(folder, areas) == "write"}


def folder_scopes(workspace: Workspace) -> list[Path]:
    """Where in the workspace a shell may write. A scope that does not exist yet is judged by its name."""
    return [
        scope
        for scope in workspace.scopes or (workspace.boundary,)
        if os.path.isdir(scope) or not (os.path.lexists(scope) or _FILE_ENDING.fullmatch(scope.suffix))
    ]


def lay_out(home: Home, workspace: Workspace, writable: Iterable[Path]) -> dict[Path, Access]:
    """The areas for a command that may write to `writable`. Blocking."""
    ours = [path.resolve() for path in (home.config_dir, home.config_file, home.state_dir) if path.exists()]
    areas: dict[Path, Access] = dict.fromkeys([*credential_paths(), *ours], "hidden")
    for folder in (*script_folders(home), *_program_folders()):
        if folder not in areas and access_to(folder, areas) == "hidden":
            areas[folder] = "read"
    areas |= {path: "read" for path in (workspace.user_boundary, workspace.boundary) if path.exists()}

    git = [*workspace.git_dirs, workspace.boundary / ".git", workspace.cwd / ".git"]
    closed = {
        Path(os.path.realpath(path))
        for path in (*git, *workspace.shared, *workspace.frozen, *closed_for_policy(workspace), _PACKAGE)
    }
    # A copy of a closed folder, or a project inside one, is a workspace like any other.
    closed = {path for path in closed if not workspace.boundary.is_relative_to(path)}
    for path in writable:
        # Of our own folders, only the task's worktree opens.
        barriers = [
            *closed,
            *(it for it in ours if not (workspace.contains(path) and it in workspace.boundary.parents)),
        ]
        # These were resolved when the task began. One that has become a link since leads somewhere else.
        if os.path.realpath(path) == str(path) and path.exists() and not any(map(path.is_relative_to, barriers)):
            areas[path] = "write"
    areas |= dict.fromkeys(ours, "hidden")

    # A policy file can be a link to anywhere, so being closed never makes a hidden path visible.
    needed = (*workspace.git_dirs, *workspace.shared)
    for path in sorted(closed):
        if os.path.exists(path) and (path in needed or access_to(path, areas) == "write"):
            areas[path] = "read"
    return _around_worktree(workspace, areas) if workspace.view else areas


def _around_worktree(workspace: Workspace, areas: dict[Path, Access]) -> dict[Path, Access]:
    """`areas`, with the agent's own git metadata, and without the checkout where nothing will cover that."""
    view = workspace.view
    assert view
    if view.placement is Placement.APART:
        needed = (workspace.boundary, *workspace.git_dirs, *workspace.shared)
        areas = {
            path: access
            for path, access in areas.items()
            if not path.is_relative_to(workspace.user_boundary) or any(map(path.is_relative_to, needed))
        }
        areas[workspace.user_boundary] = "hidden"
    if view.placement is not Placement.MOUNTED:
        areas |= dict.fromkeys((view.site, *view.provisions().repositories.values()), "read")
    can_write = any(access == "write" and workspace.contains(path) for path, access in areas.items())
    areas[view.git] = "write" if can_write and workspace.writable else "read"
    return areas | dict.fromkeys(view.provisions().git_settings, "read")


def _program_folders() -> list[Path]:
    return [Path(entry).resolve() for entry in os.get_exec_path() if os.path.isabs(entry) and os.path.isdir(entry)]
