"""Rewrites some of the user's files, and may commit them: all or none, even if the process is killed half way.

The old files are copied and the plan is written down first. Then every new file is written as a draft on the user's
disk, so that a full disk is met before anything has changed, and only then are the drafts renamed. The change counts
once the task's record names the journal, or its commit is on the branch. Whoever next takes the checkout's lock rolls
back a journal that does not count.
"""

import os
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.changes import Commit
from mcp_subagents.git.command import Git, split
from mcp_subagents.git.commits import head_commit, is_in_history, move_ref, swap_entries
from mcp_subagents.git.trees import TreeEntry
from mcp_subagents.util.files import (
    blocking_parent,
    copy_file,
    files_below,
    is_real_folder,
    look,
    parents,
    read_json,
    remove_tree,
    rename,
    signature,
    version,
    write_json,
)
from mcp_subagents.util.locks import key_for
from mcp_subagents.workspace.disk import extended
from mcp_subagents.workspace.in_place.change_log import announce
from mcp_subagents.workspace.record import Record, Records


@dataclass(frozen=True, slots=True)
class Step:
    path: str
    source: Path | None
    """The file or link to put there, with its permissions. None deletes."""
    expected: str | None
    """The signature that the file had when it was last checked."""


@dataclass(frozen=True, slots=True)
class NextCommit:
    """A commit that HEAD is to move to."""

    commit: Commit
    parent: str | None
    staged: list[tuple[TreeEntry, TreeEntry]]
    """The entries of the user's index that have to change with it, old and new."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """Everything that is to happen to the user's folder."""

    steps: Sequence[Step]
    empty_folders: Sequence[str] = ()
    folder_modes: Mapping[str, int] = field(default_factory=dict)
    """The most permissions that each may keep."""
    commit: NextCommit | None = None


@dataclass(frozen=True, slots=True)
class _Journal:
    """What is stored so that another process can finish or undo a rewrite."""

    task: str
    token: str
    top: str
    files: list[tuple[str, str | None]]
    """Each with the version that is written. The old file's copy is named after its place in this list."""
    folders: list[str]
    """Those that are made."""
    empty_folders: list[str] = field(default_factory=list)
    old_modes: dict[str, int] = field(default_factory=dict)
    head: str | None = None
    commit: NextCommit | None = None

    @property
    def draft_prefix(self) -> str:
        return f".subagents-{self.token}"


class Interfered(Exception):
    """Someone changed a file between the checks and the write. Nothing was written."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path


@contextmanager
def checkout_lock(records: Records, top: Path) -> Iterator[None]:
    """Holds the checkout's lock, with no half-done rewrite in it."""
    with records.folder_lock("checkout", top):
        _recover(records, records.area("journals") / key_for(top))
        yield


def unsettled(records: Records) -> list[Path]:
    """The checkouts that have a journal."""
    return [Path(top) for folder in records.area("journals").iterdir() if (top := read_json(folder / "top"))]


def obstacles(top: Path, rewrite: Rewrite) -> list[str]:
    """Paths where something that the rewrite does not account for, such as an ignored file, would be destroyed."""
    top = extended(top)
    deleted = {step.path: step.expected for step in rewrite.steps if step.source is None}
    # Where letter case does not count, the file in the way of `A` may be the `a` that is being deleted.
    deleted_files = set(deleted.values()) - {None}
    found = [path for path in rewrite.empty_folders if blocking_parent(top, f"{path}/") not in (None, *deleted)]
    for step in rewrite.steps:
        target = top / step.path
        if blocker := blocking_parent(top, step.path):
            is_clear = blocker in deleted
        elif step.expected is None and is_real_folder(target):
            is_clear = all(path in deleted for path in files_below(top, step.path))
        else:
            is_clear = step.expected is not None or not os.path.lexists(target) or signature(target) in deleted_files
        if not is_clear:
            found.append(step.path)
    return found


def write_atomically(records: Records, record: Record, top: Path, rewrite: Rewrite) -> None:
    """Carries out `rewrite` and stores `record`, or does neither. The caller is inside `checkout_lock`."""
    folder = records.area("journals") / key_for(Path(record.top))
    steps = sorted(rewrite.steps, key=lambda step: step.source is not None)
    outcome = "nothing was changed"
    try:
        journal = _begin(folder, record, top, steps, rewrite)
        _write_files(journal, steps, rewrite.folder_modes)
        if rewrite.commit:
            _move_head(record.checkout.git(), rewrite.commit)
            outcome = "the work was committed, but the task does not show it"
        record.journal = journal.token
        records.write(record)
    except (OSError, WorkspaceError) as error:
        raise WorkspaceError(f"Writing to {top} failed, so {outcome}: {error}") from error
    finally:
        _recover(records, folder)
    announce(records, record.task_id, top, [step.path for step in steps])


def _begin(folder: Path, record: Record, top: Path, steps: Sequence[Step], rewrite: Rewrite) -> _Journal:
    root = extended(top)
    folder.mkdir()
    write_json(folder / "top", record.top)
    for number, step in enumerate(steps):
        if step.expected:
            copy_file(root / step.path, folder / str(number))
    written = [*(step.path for step in steps), *(f"{path}/" for path in rewrite.empty_folders)]
    needed = {name for path in written for name in parents(path)}
    journal = _Journal(
        task=record.task_id,
        token=secrets.token_hex(6),
        top=str(top),
        files=[(step.path, version(step.source) if step.source else None) for step in steps],
        folders=sorted(name for name in needed if not _is_folder(root, name)),
        empty_folders=list(rewrite.empty_folders),
        old_modes={name: (root / name).stat().st_mode for name in rewrite.folder_modes if _is_folder(root, name)},
        head=head_commit(Git(top)) if record.git_dir and Path(record.git_dir).is_dir() else None,
        commit=rewrite.commit,
    )
    write_json(folder / "plan", asdict(journal))
    return journal


def _write_files(journal: _Journal, steps: Sequence[Step], folder_modes: Mapping[str, int]) -> None:
    top = extended(Path(journal.top))
    drafts = {
        step.path: _write_draft(top, step.path, step.source, f"{journal.draft_prefix}-{number}")
        for number, step in enumerate(steps)
        if step.source
    }
    for step in steps:
        if blocking_parent(top, step.path) or signature(top / step.path) != step.expected:
            raise Interfered(step.path)
        if step.source:
            _put(drafts[step.path], top / step.path)
        else:
            (top / step.path).unlink()
    for name in journal.empty_folders:
        if blocking_parent(top, f"{name}/"):
            raise Interfered(name)
        (top / name).mkdir(parents=True, exist_ok=True)
    for name, most in folder_modes.items():
        if _is_folder(top, name):
            (top / name).chmod((top / name).stat().st_mode & (most | ~0o777))


def _move_head(git: Git, wanted: NextCommit) -> None:
    if changed := swap_entries(git, wanted.staged):
        raise Interfered(changed[0])
    # Until the new entries have their files' times, `git diff-index` and scripts that use it take those for modified.
    git.run("update-index", "-q", "--ignore-submodules", "--refresh", ok=(0, 1))
    move_ref(git, "HEAD", wanted.commit, wanted.parent)


def _write_draft(top: Path, path: str, source: Path, name: str) -> Path:
    """It lies in the nearest folder above `path` that exists already."""
    folder = next((folder for folder in reversed(parents(path)) if _is_folder(top, folder)), "")
    draft = top / folder / name
    copy_file(source, draft)
    if sys.platform != "win32" and (old := look(top / path)):
        with suppress(OSError):
            os.lchown(draft, old.st_uid, old.st_gid)
    return draft


def _put(draft: Path, target: Path) -> None:
    if is_real_folder(target):
        for empty, _, _ in os.walk(target, topdown=False):
            os.rmdir(empty)
    target.parent.mkdir(parents=True, exist_ok=True)
    rename(draft, target)


def _is_folder(top: Path, path: str) -> bool:
    """A real folder, which no link leads to."""
    return not blocking_parent(top, path) and is_real_folder(top / path)


def _recover(records: Records, folder: Path) -> None:
    if stored := read_json(folder / "plan"):
        journal = TypeAdapter(_Journal).validate_python(stored)
        record = records.read(journal.task)
        top = Path(journal.top)
        if top.is_dir() and _counts(journal, record):
            emptied = {name for path, written in journal.files if not written for name in parents(path)}
            _prune(extended(top), emptied.difference(journal.empty_folders))
        elif top.is_dir():
            try:
                _roll_back(folder, journal)
            except (OSError, WorkspaceError) as error:
                raise WorkspaceError(
                    f"A half-done change to {top} could not be rolled back: {error}. The earlier files are in "
                    f"{folder}. Remove the cause and try again."
                ) from error
        (folder / "plan").unlink()
    remove_tree(folder)


def _counts(journal: _Journal, record: Record | None) -> bool:
    if record and record.journal == journal.token:
        return True
    return journal.commit is not None and is_in_history(Git(Path(journal.top)), journal.commit.commit.id)


def _roll_back(folder: Path, journal: _Journal) -> None:
    """Restores only files that are still as the journal wrote them, and that the user has not committed since."""
    top = extended(Path(journal.top))
    for name in {"", *(name for path, _ in journal.files for name in parents(path))}:
        for draft in (top / name).glob(f"{journal.draft_prefix}*") if _is_folder(top, name) else ():
            draft.unlink()
    committed = _committed_since(journal)
    files = {path: written for path, written in journal.files if path not in committed}
    copies = {path: folder / str(number) for number, (path, _) in enumerate(journal.files) if path in files}
    backups = {path: copy for path, copy in copies.items() if look(copy)}
    for path, written in files.items():
        if path not in backups and written and not blocking_parent(top, path) and version(top / path) == written:
            (top / path).unlink()
    _prune(top, set(journal.folders))
    # Those that shrink go first, to make room for the others.
    for path in sorted(backups, key=lambda path: _size(backups[path]) - _size(top / path)):
        if not blocking_parent(top, path) and not is_real_folder(top / path) and version(top / path) == files[path]:
            _put(_write_draft(top, path, backups[path], journal.draft_prefix), top / path)
    for name, mode in journal.old_modes.items():
        if _is_folder(top, name):
            (top / name).chmod(mode)
    if journal.commit:
        undone = [(new, old) for old, new in journal.commit.staged if old.path not in committed]
        swap_entries(Git.at(Path(journal.top)), undone)


def _committed_since(journal: _Journal) -> set[str]:
    if not journal.head:
        return set()
    command = ("diff-tree", "-r", "-z", "--name-only", "--relative", journal.head, "HEAD", "--")
    return set(split(Git(Path(journal.top)).run(*command, ok=(0, 128))))


def _size(path: Path) -> int:
    status = look(path)
    return status.st_size if status else 0


def _prune(top: Path, folders: set[str]) -> None:
    for name in sorted(folders, reverse=True):
        if not blocking_parent(top, name):
            with suppress(OSError):
                os.rmdir(top / name)
