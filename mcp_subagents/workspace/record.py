"""What is known about each task's work, kept in files that are replaced whole."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.changes import Change, Commit, FileChange
from mcp_subagents.git.checkout import Checkout
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import Isolation
from mcp_subagents.util.files import as_utf8, listing, read_json, remove_tree, write_json
from mcp_subagents.util.locks import key_for, locked
from mcp_subagents.workspace.states import PHASES, STATUSES, Phase, PhaseEvent, Status, StatusEvent, after
from mcp_subagents.workspace.work import Reverified, Work

FORMAT = 2


@dataclass(slots=True)
class Edit:
    """Two versions of a file that was changed in place. None is no file."""

    before: str | None
    after: str | None
    is_agents: bool = True
    is_partial: bool = False
    """`before` is a version from the middle of the task, and may hold earlier changes by the agent."""
    is_moved_in: bool = False
    """The content came from a place that is not watched, so this may be its only copy."""


@dataclass(slots=True)
class Round:
    """The runs that share one base. The commits are empty for work in place."""

    head: str = ""
    """The user's HEAD."""
    staged: str = ""
    """The tree of the user's index."""
    base: str = ""
    """`head`, or a child of it that holds the user's uncommitted work."""
    dirty: bool = False
    work: str | None = None
    """A child of `base`."""
    status: Status = None
    """Changed only by `advance`."""
    files: list[FileChange] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    marked: list[str] = field(default_factory=list)
    """Files that were handed to the agent with conflict markers."""
    unmarked: list[str] = field(default_factory=list)
    """Conflicts that markers cannot show, until the agent changes the file or finishes a run."""
    shared: list[str] = field(default_factory=list)
    """The versions of this work that forks started from, oldest first. Each is a child of `base`."""
    carried: list[str] = field(default_factory=list)
    """The same, from the conflicted rounds that were merged into this one."""
    environments: list[str] = field(default_factory=list)
    """The user's virtual environments that are neither tracked nor ignored. They are shared, and not in `base`."""
    large: list[str] = field(default_factory=list)
    """The user's untracked files that are too large for `base`, or behind a filter. A worktree gets copies."""
    left_out: list[str] = field(default_factory=list)
    """Files in which the `shared` versions no longer count, because they were applied apart from the rest."""
    commit: Commit | None = None
    reverified: Reverified | None = None
    """Both are of the last apply, and last until the work changes."""
    operation: str | None = None
    """The merge, rebase or the like that was under way in the checkout when the round began."""
    modes: dict[str, int] = field(default_factory=dict)
    """The permissions of files and folders that the agent left with fewer than git would give them."""
    folders: list[str] = field(default_factory=list)
    """Those that the agent left empty."""
    edits: dict[str, Edit] = field(default_factory=dict)
    """The work, if it was done in place."""

    def advance(self, event: StatusEvent, conflicts: Iterable[str] = ()) -> None:
        self.status = after(STATUSES, self.status, event)
        self.conflicts = list(conflicts)


@dataclass(slots=True)
class Record:
    """Everything that is stored about one task's work. `states.py` says how its phase and status change."""

    task_id: str
    isolation: Isolation
    project: str
    top: str
    git_dir: str | None
    common_dir: str | None
    phase: Phase = "closed"
    """Changed only by `advance`."""
    current: Round = field(default_factory=Round)
    previous: Round | None = None
    """The applied or discarded round that stands again if this run changes nothing."""
    superseded: str | None = None
    """Discarded or conflicted work that `current` replaced."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Files whose conflict left the agent's version out of the work, each with the commit that has that version."""
    applied: list[FileChange] = field(default_factory=list)
    fork_of: str | None = None
    inherited: Literal["nothing", "saved", "live"] | None = None
    """What a fork took of its source's work, until its first run has been told."""
    forks: list[str] = field(default_factory=list)
    landed: list[str] = field(default_factory=list)
    """The shared commits that this task's applies brought into the checkout."""
    branch: str | None = None
    caps: tuple[int, float] = (0, 0)
    """The caps on untracked files at the last start."""
    stale_refs: bool = False
    """The refs may not match this record, so a sweep has to update them."""
    forgotten: bool = False
    """The commits or copies of `current` were freed by `tasks gc` or retention."""
    journal: str | None = None
    """The last journal whose writes all landed."""
    is_throwaway: bool = False
    """It only has a folder in which to check another task's files. Nothing of it is ever saved."""
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """By the step that gave them, so that repeating a step replaces its warnings."""

    @property
    def checkout(self) -> Checkout:
        if self.git_dir is None or self.common_dir is None:
            raise WorkspaceError(f"Task {self.task_id} did not work in a git checkout.")
        return Checkout(Path(self.top), Path(self.git_dir), Path(self.common_dir))

    def advance(self, event: PhaseEvent) -> None:
        self.phase = after(PHASES, self.phase, event)
        if self.phase == "closed":
            self._settle()

    def _settle(self) -> None:
        """Decides between the previous round and the current one, once no more can be added to that."""
        if self.previous and not self.current.status:
            self.current = self.previous
            self.superseded = None
        elif self.previous and self.previous.status == "applied":
            self.applied = add_up(self.applied, self.previous.files)
        self.previous = None

    def as_work(self, folder: Path) -> Work:
        if self.phase == "saved":
            closed = replace(self)
            closed.advance("close")
            return closed.as_work(folder)
        shown = self.current
        earlier = self.applied
        is_unsaved = self.phase == "unsaved"
        if self.previous and self.previous.status == "applied":
            earlier = add_up(earlier, self.previous.files)
        files = add_up(earlier, shown.files)
        pending = set() if shown.status == "applied" else {file.path for file in shown.files}
        warnings = [warning for given in self.warnings.values() for warning in given]
        if dropped := [path for path in self.dropped if path not in shown.unmarked]:
            commits = listing({self.dropped[path][:12] for path in dropped})
            warnings.append(
                f"The agent's changes to these conflicted and were left out: {listing(dropped)}. They are in commit "
                f"{commits}, until `mcp-subagents tasks gc {self.task_id}`."
            )
        return Work(
            isolation=self.isolation,
            files=tuple(file.printable() for file in files),
            status="unsaved" if is_unsaved else shown.status or ("applied" if earlier else None),
            branch=self.branch,
            base=shown.base or None,
            base_is_dirty=shown.dirty,
            conflicts=tuple(map(as_utf8, shown.conflicts)),
            folder=folder if is_unsaved and self.isolation == "worktree" else None,
            warnings=tuple(map(as_utf8, warnings)),
            has_earlier=bool(earlier),
            collected=self.forgotten,
            applied_files=tuple(as_utf8(file.path) for file in earlier if pending and file.path not in pending),
            commit=shown.commit,
            reverified=shown.reverified,
            conflict_has_warning=bool(shown.conflicts and self.warnings.get("apply")),
        )


def add_up(earlier: Iterable[FileChange], later: Iterable[FileChange]) -> list[FileChange]:
    files = {file.path: file for file in earlier}
    for file in later:
        if before := files.get(file.path):
            change: Change = before.change if file.change == "modified" and before.change != "deleted" else file.change
            added = _sum(before.added, file.added)
            removed = _sum(before.removed, file.removed)
            file = FileChange(file.path, change, added, removed, file.old_path or before.old_path)
        files[file.path] = file
    return sorted(files.values(), key=lambda file: file.path)


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


@cache
def _adapter() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


class Records:
    """The layout of the state folder. Locks are taken in this order: task, checkout, repository."""

    def __init__(self, home: Home) -> None:
        self.home = home

    def area(self, name: str) -> Path:
        folder = self.home.state_dir / "work" / name
        if not folder.is_dir():
            (self.home.state("work") / name).mkdir(exist_ok=True)
        return folder

    def site(self, task_id: str) -> Path:
        """The folder around a task's worktree, which also holds what is kept from one of its runs to the next."""
        return self.home.state_dir.resolve() / "worktrees" / f"{_checked(task_id)}.d"

    def folder(self, task_id: str) -> Path:
        """The worktree. It has two parents of its own, for links that make paths such as `../../lib` resolve."""
        site = self.site(task_id)
        of_first_release = site.with_name(task_id)
        return of_first_release if os.path.lexists(of_first_release) else site / "_" / "_" / task_id

    def run_data(self, task_id: str) -> Path:
        """What a run needs in order to be saved. While it exists, the task has something left to tidy."""
        return self.area("runs") / _checked(task_id)

    def kept(self, task_id: str) -> Path:
        """Contents that git does not hold: originals of work in place, and files that may not be committed."""
        return self.area("kept") / _checked(task_id)

    def kept_diff(self, task_id: str) -> Path:
        return self.area("diffs") / _checked(task_id)

    def empty_trash(self, task_id: str) -> None:
        """Slow for a large worktree, and needs no lock."""
        for folder in self.area("trash").glob(f"{task_id}-*"):
            remove_tree(folder)

    def claim_file(self, task_id: str) -> Path:
        return self.area("locks") / f"running-{_checked(task_id)}"

    def task_lock(self, task_id: str) -> AbstractContextManager[None]:
        return locked(self.area("locks") / f"task-{_checked(task_id)}")

    def reuse_lock(self) -> AbstractContextManager[None]:
        return locked(self.area("locks") / "reuse")

    def folder_lock(self, purpose: Literal["checkout", "repository"], folder: Path) -> AbstractContextManager[None]:
        return locked(self.area("locks") / f"{purpose}-{key_for(folder)}")

    @contextmanager
    def scratch(self, task_id: str) -> Iterator[Path]:
        folder = self.run_data(task_id) / secrets.token_hex(6)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            remove_tree(folder)

    def read(self, task_id: str) -> Record | None:
        path = self._file(task_id)
        try:
            if (stored := read_json(path)) is None:
                return None
            if stored["format"] > FORMAT:
                raise WorkspaceError(f"{path} was written by a newer mcp-subagents. Upgrade this one.")
            fields = stored["record"]
            # The first format had a flag for this phase.
            if fields.get("unsaved"):
                fields["phase"] = "unsaved"
            return _adapter().validate_python(fields)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise WorkspaceError(f"{path} cannot be read, so the work of task {task_id} is left as it is.") from error

    def write(self, record: Record) -> None:
        write_json(self._file(record.task_id), {"format": FORMAT, "record": asdict(record)})

    def remove(self, task_id: str) -> None:
        self._file(task_id).unlink(missing_ok=True)

    def task_ids(self) -> list[str]:
        return sorted(name[:-5] for name in os.listdir(self.area("records")) if name.endswith(".json"))

    def _file(self, task_id: str) -> Path:
        return self.area("records") / f"{_checked(task_id)}.json"


def _checked(task_id: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", task_id):
        raise WorkspaceError(f"{task_id!r} is not a task id.")
    return task_id
