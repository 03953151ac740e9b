"""How commands see a worktree: where it is, what is mounted in it, and the git metadata that is theirs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from mcp_subagents.process.namespaces import Namespaces


class Placement(Enum):
    MOUNTED = auto()
    """At the checkout's own path, so that whatever names the checkout finds the worktree."""
    APART = auto()
    """At its own path. A sandbox hides the checkout, so that whatever still names it fails."""
    BESIDE = auto()
    """At its own path, with the checkout in sight: it holds the home folder, and so the user's programs."""


@dataclass(frozen=True, slots=True)
class Mounts:
    """Overlays in a worktree. They exist only inside `namespaces`."""

    namespaces: Namespaces
    merged: Path
    """This process's way into the worktree as it is there."""
    overlays: tuple[Path, ...]


@dataclass(frozen=True, slots=True)
class Provisions:
    """What a worktree has beside its tracked files."""

    git_settings: tuple[Path, ...]
    """The files in the agent's git metadata that must stay read-only."""
    repositories: Mapping[Path, Path]
    """Each link by which that metadata borrows from a repository of the user's, with its target."""
    private: tuple[Path, ...]
    """The ignored files and folders that were provided. They are never work."""
    mounts: Mounts | None


@dataclass(frozen=True, slots=True)
class View:
    """What a sandbox must arrange for a worktree."""

    placement: Placement
    site: Path
    """The folder around the worktree, which holds the places below."""
    git: Path
    """The agent's own git metadata."""
    provisions: Callable[[], Provisions]
    """Blocks until the worktree's files are there."""
    relocate: Callable[[Mapping[str, str]], dict[str, str]]
    """Adapts an environment to a process that runs at the worktree's own path."""
    names_checkout: Callable[[str], bool]
    """Whether a text holds the checkout's path."""
    wait_until_ready: Callable[[], None]
    """Must precede any command or write. Blocking."""
    known_status: Callable[[], list[str] | None]
    """The lines of `git status --short --branch`, if nothing can have changed the files yet. Blocking."""
    before_verify: Callable[[], None]
    """Keeps what the user has built meanwhile from standing in for the agent's code. Blocking."""
