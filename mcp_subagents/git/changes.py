"""What happened to one file, and a commit that was made, as plain data."""

from dataclasses import dataclass, replace
from typing import Literal

from mcp_subagents.util.files import as_utf8

Change = Literal["added", "modified", "deleted", "renamed"]


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    """Relative to the checkout's top for a worktree, and to the project in place. A folder's ends in a slash."""
    change: Change
    added: int | None
    removed: int | None
    """Line counts are None for a binary file, or one whose earlier content is unknown."""
    old_path: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Its path, and the one that it had before a rename."""
        return (self.path, self.old_path) if self.old_path else (self.path,)

    def printable(self) -> "FileChange":
        return replace(self, path=as_utf8(self.path), old_path=self.old_path and as_utf8(self.old_path))


@dataclass(frozen=True, slots=True)
class Commit:
    """A commit that holds a task's work and nothing else."""

    id: str
    branch: str | None
    """None if HEAD was detached."""
    subject: str
    is_signed: bool
