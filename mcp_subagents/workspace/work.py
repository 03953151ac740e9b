"""What a task did to files, as plain data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcp_subagents.git.changes import Commit, FileChange
from mcp_subagents.settings.schema import Isolation

WorkStatus = Literal["ready", "applied", "branched", "discarded", "conflict", "unsaved"]


@dataclass(frozen=True, slots=True)
class Reverified:
    """How the task's `verify` ended on its work merged with the checkout. `exit` is None if it was killed."""

    command: str
    exit: int | None


@dataclass(frozen=True, slots=True)
class Work:
    """A task's changes to files, and what has become of them."""

    isolation: Isolation
    files: tuple[FileChange, ...] = ()
    """Adds up over the task's runs."""
    status: WorkStatus | None = None
    """None if nothing changed. Work in place is `applied` or `discarded`."""
    branch: str | None = None
    base: str | None = None
    """`git diff <base> <branch>` is exactly the unapplied work."""
    base_is_dirty: bool = False
    """The base holds the user's uncommitted work, so merging the branch would commit that too."""
    conflicts: tuple[str, ...] = ()
    folder: Path | None = None
    """The kept worktree, when saving failed."""
    warnings: tuple[str, ...] = ()
    has_earlier: bool = False
    """Changes from earlier runs are in the user's files, whatever becomes of the latest."""
    collected: bool = False
    """Nothing is kept any more for a diff, or to undo a discard."""
    applied_files: tuple[str, ...] = ()
    """The files whose changes are all in the checkout, while those of others are not."""
    commit: Commit | None = None
    """What the last apply committed, or put on a branch."""
    reverified: Reverified | None = None
    conflict_has_warning: bool = False
    """The conflict is more than overlapping edits, and one of `warnings` has its cause and remedy."""

    @property
    def fails_when_merged(self) -> bool:
        return self.reverified is not None and self.reverified.exit != 0
