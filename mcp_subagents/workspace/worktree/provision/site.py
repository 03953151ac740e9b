"""The folder that holds a task's worktree and all that belongs to it but is not work."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcp_subagents.util.files import blocking_parent


@dataclass(frozen=True, slots=True)
class Site:
    """Names the places in that folder. Commands can write only to `folder` and `git`."""

    path: Path
    folder: Path
    """The worktree."""

    @property
    def git(self) -> Path:
        """The agent's own git metadata, one folder for each repository. The server never runs git on it."""
        return self.path / "git"

    @property
    def earlier_git(self) -> Path:
        """What `git` was in earlier rounds, if the agent left something in it."""
        return self.path / "earlier-git"

    @property
    def repositories(self) -> Path:
        """A link to the user's metadata for each folder in `git`."""
        return self.path / "repositories"

    @property
    def overlay_work(self) -> Path:
        """The working folders that the kernel needs for overlays."""
        return self.path / "overlays"

    @property
    def python(self) -> Path:
        """Holds the module that points Python at the worktree."""
        return self.path / "python"

    @property
    def stash(self) -> Path:
        """What the task installed or built, between its runs."""
        return self.path / "stash"

    @property
    def touched(self) -> Path:
        """Names the sources that the task has written, for which what it built may not be current."""
        return self.path / "touched"

    def is_free(self, path: str) -> bool:
        """Whether `path` can be made in the worktree. The task's work may have a file there, or a link above it."""
        return not blocking_parent(self.folder, path) and not os.path.lexists(self.folder / path)
