"""Puts a commit's files into a worktree, at a cost that grows with what differs rather than with the repository."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcp_subagents.git.command import Git, joined, split
from mcp_subagents.git.trees import ABSENT, STRICT_STATUS, SUBMODULE, copy_index, entry_changes, exists, set_entries
from mcp_subagents.util.files import blocking_parent, parents
from mcp_subagents.workspace.disk import extended
from mcp_subagents.workspace.record import Records, Round
from mcp_subagents.workspace.worktree import idle

# Otherwise git would file `A/new` under a folder `a` that it knows already.
_EXACT_NAMES = {"core.ignorecase": "false"}


def check_out(records: Records, inside: Git, index: Path, head: str, kind: str | None) -> str:
    """Fills the worktree and `index`, from an idle folder of that `kind` if there is one. Returns the files' commit."""
    git = inside.with_index(index).with_settings(STRICT_STATUS)
    if kind and (commit := idle.take(records, kind, inside, head, inside.cwd, index)):
        git.run("checkout-index", "--all", "--force", "--index")
        return commit
    git.run("read-tree", "--reset", "-u", head)
    return head


def move_files(inside: Git, index: Path, old: str, new: str) -> None:
    """Takes the files and `index` from one commit to another. A sparse checkout gets every file that differs."""
    git = inside.with_index(index).with_settings(_EXACT_NAMES)
    changes = entry_changes(git, old, new)
    if not changes:
        return
    top = extended(git.cwd)
    removed = [entry for entry, _ in changes if entry.mode != ABSENT and not blocking_parent(top, entry.path)]
    for entry in removed:
        with suppress(FileNotFoundError):
            (os.rmdir if entry.mode == SUBMODULE else os.unlink)(top / entry.path)
    deleted = {entry.path for _, entry in changes if entry.mode == ABSENT}.intersection(each.path for each in removed)
    for folder in sorted({folder for path in deleted for folder in parents(path)}, reverse=True):
        with suppress(OSError):
            (top / folder).rmdir()
    entries = [entry for _, entry in changes]
    with _unedited(index):
        set_entries(git, sorted(entries, key=lambda entry: entry.mode != ABSENT))
    with _unedited(index):
        written = joined(entry.path for entry in entries if entry.mode != ABSENT)
        git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=written)


def show_users_index(inside: Git, handed_over: Path, index: Path, current: Round, filtered: list[str]) -> None:
    """Writes the user's index to `index`, so that `git status` shows in the worktree what it shows to them."""
    draft = index.with_name("index.draft")
    git = copy_index(inside, handed_over, draft).with_settings(_EXACT_NAMES)
    changes = entry_changes(git, current.work or current.base, _staged(git, current))
    with _unedited(draft):
        set_entries(git, sorted((entry for _, entry in changes), key=lambda entry: entry.mode != ABSENT))
    if filtered:
        # Git would show these as changed, as they no longer have the size that it checked out.
        tracked = set(filtered).intersection(split(git.run("ls-files", "-z")))
        git.run("update-index", "-z", "--assume-unchanged", "--stdin", stdin=joined(tracked))
    draft.replace(index)


def status_at_start(inside: Git, current: Round, project: Path) -> list[str]:
    """The lines of `git status --short` for a worktree that nobody has changed, without looking at its files."""
    staged = _staged(inside, current)

    def letters(old: str, new: str) -> dict[str, str]:
        relative = f"--relative={project.as_posix()}/" if project.parts else "--no-relative"
        fields = split(inside.run("diff-tree", "-r", "-z", "--name-status", "--no-renames", relative, old, new))
        return dict(zip(fields[1::2], fields[::2], strict=True))

    in_index = letters(current.head, staged)
    in_files = letters(staged, current.work or current.base)
    untracked = [path for path in in_files if in_files[path] == "A"]
    tracked = sorted({*in_index, *in_files}.difference(untracked))
    lines = [f"{in_index.get(path, ' ')}{in_files.get(path, ' ')} {path}" for path in tracked]
    return [*lines, *(f"?? {path}" for path in untracked)]


def _staged(git: Git, current: Round) -> str:
    """No ref keeps the staged tree, so it may be gone."""
    return current.staged if exists(git, current.staged) else current.head


@contextmanager
def _unedited(index: Path) -> Iterator[None]:
    """Git rereads every file that is as new as the index, in case it was edited. Nobody has had the chance yet."""
    written_at = index.stat().st_mtime
    os.utime(index, (time.time() + 2,) * 2)
    yield
    os.utime(index, (written_at,) * 2)
