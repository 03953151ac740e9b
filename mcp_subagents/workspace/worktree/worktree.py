"""A task that works in a worktree. Every method is called with the task's lock held."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git.command import Git, split
from mcp_subagents.git.trees import Caps, exists
from mcp_subagents.requests import Apply
from mcp_subagents.settings.schema import Settings
from mcp_subagents.util.files import blocking_parent, copy_file, is_real_folder, listing, look, remove_tree, signature
from mcp_subagents.workspace.diffs import Changes
from mcp_subagents.workspace.isolation import Conditions, Opened
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.record import Record, Records, Round
from mcp_subagents.workspace.states import IN_FOLDER, UNAPPLIED
from mcp_subagents.workspace.transaction import checkout_lock
from mcp_subagents.workspace.view import Provisions
from mcp_subagents.workspace.work import Reverified
from mcp_subagents.workspace.workspace import Workspace
from mcp_subagents.workspace.worktree.apply import Conflict, differing, set_work
from mcp_subagents.workspace.worktree.aside import Aside
from mcp_subagents.workspace.worktree.collect import WorkCollector
from mcp_subagents.workspace.worktree.contents import (
    Contents,
    NotWork,
    WriteLog,
    inode_of,
    load_contents,
    store_contents,
)
from mcp_subagents.workspace.worktree.finish import Finisher
from mcp_subagents.workspace.worktree.folders import (
    has_private_files,
    has_unfinished_git,
    release,
    retire,
    site_of,
    suspend,
)
from mcp_subagents.workspace.worktree.modes import hand_over
from mcp_subagents.workspace.worktree.parts import TreeChanges
from mcp_subagents.workspace.worktree.prepare import Prepared, prepare
from mcp_subagents.workspace.worktree.provision.stash import note_touched
from mcp_subagents.workspace.worktree.refs import sync_refs
from mcp_subagents.workspace.worktree.views import mount_provisions, workspace_of


class Worktree:
    """The `Isolation` in which a task has a folder of its own, and its work is a commit until it is applied."""

    def __init__(self, records: Records, record: Record) -> None:
        self.record = record
        self._records = records

    @property
    def _folder(self) -> Path:
        return self._records.folder(self.record.task_id)

    def open(self, scopes: Sequence[str], settings: Settings, needs: Needs) -> Opened:
        record = self.record
        provisions: Future[Provisions] = Future()
        log = WriteLog(self._records, record.task_id, NotWork())
        make_workspace = partial(workspace_of, self._records, record, scopes, log, needs, provisions)

        def start_early() -> None:
            if needs.start_early and not scopes:
                needs.start_early(make_workspace())

        try:
            prepared = None if self._can_reuse_folder() else self._make_folder(settings, needs, start_early)
            notes = prepared.notes if prepared else self._take_save_warnings()
            mounted = mount_provisions(self._records, record, needs)
            workspace = make_workspace()
            log.follow(self._note_run(workspace, settings).not_work)
            if prepared:
                prepared.last_steps.begin()
            record.advance("start")
            self._records.write(record)
        except BaseException as error:
            provisions.set_exception(error)
            raise
        provisions.set_result(mounted)
        return Opened(workspace, "worktree", tuple(notes), fresh=prepared is not None)

    def after_setup(self) -> None:
        """What is in the folder now is not the agent's work."""
        WorkCollector(self._records, self.record).note_setup(self.record.checkout.objects())

    def save(self, finished: bool) -> None:
        record = self.record
        git = record.checkout.objects()
        record.warnings["git"] = suspend(self._records, record)
        if os.path.lexists(self._folder):
            collected = WorkCollector(self._records, record).save(git)
            note_touched(site_of(self._records, record), record.current.base, collected.touched)
            self._resolve(git, collected.tree, finished)
            record.current.modes = collected.modes
            record.current.folders = collected.empty_folders
            set_work(git, record.task_id, record.current, collected.tree)
            record.warnings["save"] = collected.warnings + _cautions(git, record.current, self._folder)
        else:
            record.warnings["save"] = ["Something else removed the worktree, and the last run's changes with it."]
        record.advance("save")
        sync_refs(self._records, record, git)
        self._records.write(record)

    def close(self) -> None:
        """Moves a saved worktree to the trash and brings the refs up to date."""
        record = self.record
        record.stale_refs |= record.phase == "opening" or record.previous is not None
        record.advance("close")
        self._records.write(record)
        retire(self._records, record)
        if record.forgotten or record.current.status in ("applied", "discarded"):
            release(self._records, record)
        if record.stale_refs:
            self._store(record.checkout.objects() if record.checkout.common_dir.is_dir() else None)

    def abandon(self) -> None:
        # The folder goes before the record is written, as it may be what has filled the disk.
        retire(self._records, self.record)
        release(self._records, self.record)
        self._records.empty_trash(self.record.task_id)
        self.record.advance("abandon")
        self.record.stale_refs = True
        self.record.warnings["save"] = ["The last run's changes could not be saved, and were deleted."]
        self._records.write(self.record)

    def changes(self) -> Changes:
        record = self.record
        self._require(record.checkout.common_dir)
        git = record.checkout.objects()
        if record.phase in IN_FOLDER:
            return TreeChanges(git, record, WorkCollector(self._records, record).peek(git).tree)
        if record.current.status == "applied" or record.forgotten:
            return TreeChanges(git, record, None)
        self._require_work(git)
        return TreeChanges(git, record, record.current.work)

    def apply(self, how: Apply, conditions: Conditions) -> None:
        record = self.record
        current = record.current
        if _is_done_already(current, how):
            return
        self._require(record.checkout.git_dir)
        git = record.checkout.git()
        self._require_work(git)
        _refuse_during_operation(record, how)
        record.stale_refs = True
        record.warnings.pop("apply", None)
        with self._records.scratch(record.task_id) as scratch, checkout_lock(self._records, git.cwd):
            try:
                self.record = Finisher(self._records, record, how, conditions, scratch).finish()
            except Conflict as conflict:
                record.warnings["apply"] = conflict.warnings
                current.reverified = None
                current.advance("conflict", conflict.paths)
        self._store(git)

    def note_failed_check(self, outcome: Reverified, *, is_conflict: bool) -> None:
        """As a conflict, it makes the next run start from the checkout with the work merged in, where it fails."""
        current = self.record.current
        current.reverified = outcome
        if is_conflict and current.status in UNAPPLIED:
            current.advance("conflict")
        self._records.write(self.record)

    def discard(self) -> None:
        current = self.record.current
        if current.status:
            current.advance("discard")
            self._store(self.record.checkout.objects())

    def holds_unapplied_work(self) -> bool:
        record = self.record
        status = record.current.status
        has_aside = bool(record.dropped) or self._records.kept(record.task_id).exists()
        has_aside = has_aside or has_unfinished_git(self._records, record)
        was_replaced = status is None and record.superseded is not None and not record.forgotten
        return status in UNAPPLIED or was_replaced or (has_aside and status != "discarded")

    def holds_anything(self) -> bool:
        record = self.record
        current = record.current
        has_refs = current.status != "applied" and bool(current.work or current.dirty or record.superseded)
        has_files = self._records.kept(record.task_id).exists() or has_private_files(self._records, record)
        return has_refs or has_files or bool(record.dropped) or record.stale_refs

    def _can_reuse_folder(self) -> bool:
        """A saved folder is worth keeping if an agent has worked there, since it may hold what was built."""
        record = self.record
        if record.phase != "saved":
            return record.phase == "unsaved"
        if not is_real_folder(self._folder) or record.current.status in ("applied", "discarded"):
            return False
        not_work = load_contents(self._records, record.task_id).not_work
        return WriteLog(self._records, record.task_id, not_work).has_acted()

    def _take_save_warnings(self) -> list[str]:
        return self.record.warnings.pop("save", []) if self.record.phase == "unsaved" else []

    def _note_run(self, workspace: Workspace, settings: Settings) -> Contents:
        contents = load_contents(self._records, self.record.task_id)
        contents.caps = Caps.of(settings)
        # The sandbox makes a scope that does not exist.
        contents.folders += [path.relative_to(self._folder).as_posix() for path in (workspace.cwd, *workspace.scopes)]
        store_contents(self._records, self.record.task_id, contents)
        return contents

    def _make_folder(self, settings: Settings, needs: Needs, before_long_wait: Callable[[], None]) -> Prepared:
        records = self._records
        record = self.record
        data = records.run_data(record.task_id)
        if record.phase != "closed" or data.exists() or os.path.lexists(self._folder):
            self.close()
        remove_tree(data)
        data.mkdir(exist_ok=True)
        record.advance("prepare")
        record.caps = Caps.of(settings)
        record.warnings.pop("apply", None)
        records.write(record)
        prepared = prepare(records, record, settings, needs, before_long_wait)
        not_work = prepared.not_work
        not_work.sealed |= self._copy_large_files()
        contents = Contents(record.caps, not_work, setting_up=bool(settings.worktree_setup))
        for path in not_work.sealed.keys() & hand_over(self._folder, record.current):
            not_work.sealed[path] = signature(self._folder / path)
        contents.private_inodes = {path: inode for path in not_work.private if (inode := inode_of(self._folder / path))}
        prepared.notes.extend(self._restore_aside(contents))
        store_contents(records, record.task_id, contents)
        return prepared

    def _copy_large_files(self) -> dict[str, str | None]:
        """Returns the signatures of the copies."""
        top = Path(self.record.top)
        copied = {}
        for path in self.record.current.large:
            is_free = not blocking_parent(self._folder, path) and not os.path.lexists(self._folder / path)
            if is_free and not blocking_parent(top, path) and look(top / path):
                copy_file(top / path, self._folder / path)
                copied[path] = signature(self._folder / path)
        return copied

    def _restore_aside(self, contents: Contents) -> list[str]:
        aside = Aside(self._records, self.record)
        if self.record.previous and self.record.previous.status == "discarded":
            remove_tree(aside.folder)
        renamed = aside.give_way()
        contents.restored = aside.restore()
        notes = [f"The checkout has newer versions of copied files. The agent's are now {listing(renamed)}."]
        self.record.warnings["aside"] = notes if renamed else []
        return self.record.warnings["aside"]

    def _require(self, git_dir: Path) -> None:
        if not git_dir.is_dir():
            work = self.record.current.work
            rescue = f" The work is in commit {work}, which `git cherry-pick -n` takes." if work else ""
            raise WorkspaceError(f"The checkout at {self.record.top} is gone. If it was moved, move it back.{rescue}")

    def _require_work(self, git: Git) -> None:
        work = self.record.current.work
        if work and not exists(git, work):
            raise WorkspaceError(
                f"The work of task {self.record.task_id} is not in the repository at {self.record.top}, which may have "
                "been cloned again. If the earlier clone still exists, apply the task there."
            )

    def _resolve(self, git: Git, tree: str, finished: bool) -> None:
        """A conflict without markers ends when the agent changes the file, or finishes having been told of it."""
        record = self.record
        current = record.current
        if current.unmarked or record.dropped:
            changed = differing(git, current.work or current.base, tree)
            current.unmarked = [] if finished else [path for path in current.unmarked if path not in changed]
            record.dropped = {path: commit for path, commit in record.dropped.items() if path not in changed}

    def _store(self, git: Git | None) -> None:
        """The record goes first. If the refs do not follow, the next sweep sees that and tries again."""
        record = self.record
        self._records.run_data(record.task_id).mkdir(exist_ok=True)
        record.stale_refs = True
        self._records.write(record)
        try:
            if git:
                sync_refs(self._records, record, git)
            else:
                record.branch = None
        except WorkspaceError as error:
            record.warnings["refs"] = [f"The task's branch could not be updated yet: {error}"]
        else:
            record.stale_refs = False
            record.warnings.pop("refs", None)
        self._records.write(record)


def _is_done_already(current: Round, how: Apply) -> bool:
    """Whether there is nothing to do, as when a request is repeated. Raises if the request comes too late."""
    made = current.commit
    if how.branch and made and made.branch == how.branch and current.status == "branched":
        return True
    if current.status != "applied":
        return not (current.work or current.unmarked)
    if how.branch or (how.commit and not made):
        current.advance("branch" if how.branch else "commit")
    return True


def _refuse_during_operation(record: Record, how: Apply) -> None:
    """Work that began during a merge or the like, as to resolve its conflicts, may be applied but not committed."""
    operation = record.checkout.operation()
    if operation and not how.branch and (how.commit or operation != record.current.operation):
        raise RequestError(
            "conflict",
            f"Nothing was applied: a `git {operation}` is under way in the checkout, and aborting it would take "
            "this work with it. Apply again once it is finished or aborted.",
        )


def _cautions(git: Git, current: Round, folder: Path) -> list[str]:
    """What a reader of the list of files would not guess."""
    if not current.work:
        return []

    def listed(*args: str) -> set[str]:
        return set(split(git.run("diff-tree", "-r", "-z", "--name-only", *args)))

    found = []
    if stale := listed(f"-S{folder.as_posix()}", "--diff-filter=d", current.base, current.work):
        found.append(f"These name the worktree's folder, which is temporary, not the project's: {listing(stale)}.")
    deleted = {file.path for file in current.files if file.change == "deleted"} if current.dirty else set()
    if lost := deleted and deleted & listed("--diff-filter=AM", current.head, current.base):
        found.append(
            f"The work deletes files whose content was never committed: {listing(lost)}. "
            f"Commit {current.base[:12]} has them until git prunes it."
        )
    return found
