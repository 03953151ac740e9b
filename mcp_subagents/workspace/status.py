"""The `git status` that a run is told about."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.command import run_git
from mcp_subagents.workspace.workspace import Workspace

_MAX_STATUS_LINES = 30
_STATUS = ("status", "--short", "--branch", "--no-ahead-behind", "--untracked-files=normal", "--", ".")


def describe(workspace: Workspace) -> str:
    """The branch and a short `git status`, or nothing outside git."""
    if not workspace.git_dirs:
        return ""
    try:
        status = (workspace.view.known_status() if workspace.view else None) or _ask_git(workspace)
    except (WorkspaceError, OSError):
        return ""
    lines = [(line if line.isprintable() else ascii(line))[:200] for line in status]
    more = len(lines) - _MAX_STATUS_LINES
    return "\n".join(lines[:_MAX_STATUS_LINES] + ([f"... and {more} more"] if more > 0 else []))


def _ask_git(workspace: Workspace) -> list[str]:
    return _in_worktree(workspace) if workspace.is_worktree else status_of_checkout(workspace.cwd)


def status_of_checkout(project: Path) -> list[str]:
    """In the user's own folder git finds the repository itself, and so checks who owns it."""
    return _lines(run_git(project, *_STATUS))


def _in_worktree(workspace: Workspace) -> list[str]:
    """Git rereads every file that is as new as the index, which in a new worktree is most of them.

    That finds only an edit of the same size, made in the second of the checkout. Saving needs it; an overview does not.
    """
    git_dir = workspace.git_dirs[0]
    with tempfile.TemporaryDirectory(prefix="subagents-status-") as scratch:
        index = shutil.copyfile(git_dir / "index", os.path.join(scratch, "index"))
        os.utime(index, (time.time() + 2,) * 2)
        env = {"GIT_INDEX_FILE": index}
        return _lines(run_git(workspace.cwd, *_STATUS, git_dir=git_dir, work_tree=workspace.boundary, env=env))


def _lines(status: bytes) -> list[str]:
    return status.decode(errors="replace").splitlines()
