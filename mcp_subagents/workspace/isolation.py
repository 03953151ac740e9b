"""What the two ways of working, in a worktree and in place, have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mcp_subagents.requests import Apply
from mcp_subagents.settings.schema import Isolation as IsolationName
from mcp_subagents.settings.schema import Settings
from mcp_subagents.workspace.diffs import Changes
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.record import Record
from mcp_subagents.workspace.work import Reverified
from mcp_subagents.workspace.workspace import Workspace


@dataclass(frozen=True, slots=True)
class Opened:
    """A workspace that is ready for a run."""

    workspace: Workspace
    isolation: IsolationName
    notes: tuple[str, ...] = ()
    """What the agent must be told before it starts."""
    fresh: bool = False
    """The folder is new, so the setup command must run."""


@dataclass(frozen=True, slots=True)
class Conditions:
    """What an apply has to know of the task beyond its files."""

    description: str = "Work of a subagent"
    """The message of a branch's commit, unless one is given."""
    check_paths: Callable[[Sequence[str]], None] = lambda paths: None
    """Raises if the task may not change one of these, which are relative to the checkout's top."""
    was_verified: bool = False
    """Whether `verify` ran on the work as it was saved."""
    verified_tree: str | None = None
    reverified: Reverified | None = None
    """The merged result that `verify` has just passed on, and the evidence of that."""


class Unverified(Exception):
    """`reverify` was asked for, and the work merges to a tree that has not passed yet. Nothing was written."""

    def __init__(self, tree: str) -> None:
        super().__init__(tree)
        self.tree = tree


class Isolation(Protocol):
    """Carries one task's work through its states. Every method blocks, and is called with the task's lock held.

    A method that changes the record also stores it.
    """

    record: Record

    def open(self, scopes: Sequence[str], settings: Settings, needs: Needs) -> Opened:
        """Starts a run, in the last run's folder if that was not closed."""

    def save(self, finished: bool) -> None:
        """Puts a run's changes where they outlast its folder, or raises. `finished` is whether the agent reported."""

    def close(self) -> None:
        """Frees what only a run needs. The run was saved, or never started."""

    def abandon(self) -> None:
        """Gives up a run that cannot be saved. This must work on a full disk."""

    def changes(self) -> Changes:
        """The work for a diff, also during a run."""

    def apply(self, how: Apply, conditions: Conditions) -> None:
        """Puts the work in the user's files or on a branch, or changes nothing."""

    def discard(self) -> None:
        """Drops the work, in a way that `apply` can undo."""

    def holds_unapplied_work(self) -> bool:
        """Whether collecting the task would destroy the only copy of something."""

    def holds_anything(self) -> bool:
        """Whether collecting the task would free anything."""
