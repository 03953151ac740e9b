"""The steps that take a task's record from phase to phase, for its runs and for housekeeping alike."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.util.files import remove_tree
from mcp_subagents.util.locks import claimed_elsewhere, claimed_here
from mcp_subagents.workspace.disk import is_full, largest_files
from mcp_subagents.workspace.isolation import Isolation
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.states import IN_FOLDER, UNAPPLIED

_log = logging.getLogger(__name__)


class Steps:
    """Whatever changes a record must be called inside `locked`."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._save_errors: dict[str, str] = {}
        """Why each task's last save failed, which a full disk keeps out of its record."""

    @contextmanager
    def locked(self, task_id: str) -> Iterator[Record | None]:
        try:
            with self._records.task_lock(task_id):
                yield self._records.read(task_id)
        except OSError as error:
            raise WorkspaceError(f"The workspace of task {task_id} cannot be used: {error}") from error

    def place(self, record: Record) -> Isolation:
        from mcp_subagents.workspace.in_place.in_place import InPlace
        from mcp_subagents.workspace.worktree.worktree import Worktree

        if record.isolation == "worktree":
            return Worktree(self._records, record)
        return InPlace(self._records, record)

    def is_running(self, task_id: str) -> bool:
        claim_file = self._records.claim_file(task_id)
        return claimed_here(claim_file) or claimed_elsewhere(claim_file)

    def saved(self, record: Record, finished: bool = False) -> Record:
        if record.phase not in IN_FOLDER:
            return record
        place = self.place(deepcopy(record))
        try:
            place.save(finished)
        except (WorkspaceError, OSError) as error:
            self._save_errors[record.task_id] = self._cause_of(error, record)
            self.note_unsaved(record)
            with logged(f"Recording that task {record.task_id} is unsaved"):
                self._records.write(record)
            return record
        self._save_errors.pop(record.task_id, None)
        return place.record

    def note_unsaved(self, record: Record) -> None:
        cause = self._save_errors.get(record.task_id, "")
        where = self._records.folder(record.task_id) if record.isolation == "worktree" else record.project
        record.advance("fail_to_save")
        record.warnings["save"] = [
            f"The work could not be saved, and is still in {where}. {cause} Remove the cause and apply it. Discarding "
            f"it instead {'deletes that folder for good' if record.isolation == 'worktree' else 'leaves it there'}."
        ]

    def tidy(self, task_id: str) -> None:
        record = self._records.read(task_id)
        data = self._records.run_data(task_id)
        if record and record.phase in IN_FOLDER:
            return
        if record and data.exists():
            self.place(record).close()
        if not (record and record.stale_refs):
            remove_tree(data)

    def drop(self, throwaway: Record) -> None:
        if throwaway.phase == "open":
            throwaway.advance("fail_to_save")
        if self._forget_saved(throwaway, force=True):
            self._records.remove(throwaway.task_id)

    def forget(self, record: Record, force: bool) -> bool:
        return not self.is_running(record.task_id) and self._forget_saved(self.saved(record), force)

    def _cause_of(self, error: Exception, record: Record) -> str:
        folder = self._records.folder(record.task_id)
        if is_full(folder):
            return f"The disk is full, and the largest files there are {largest_files(folder)}."
        return f"{str(error).removesuffix('.')}."

    def _forget_saved(self, record: Record, force: bool) -> bool:
        place = self.place(record)
        if not force and (record.phase == "unsaved" or place.holds_unapplied_work()):
            return False
        record.stale_refs = record.isolation == "worktree" and (force or place.holds_anything())
        record.forgotten = True
        if record.phase == "unsaved":
            place.abandon()
        record.advance("close")
        if record.current.status in UNAPPLIED:
            record.current.advance("discard")
        record.warnings = {}
        record.dropped = {}
        record.current.edits = {}
        self._records.run_data(record.task_id).mkdir(exist_ok=True)
        remove_tree(self._records.kept(record.task_id))
        remove_tree(self._records.kept_diff(record.task_id))
        self._records.write(record)
        self.tidy(record.task_id)
        return not self._records.run_data(record.task_id).exists()


@contextmanager
def logged(what: str) -> Iterator[None]:
    try:
        yield
    except (WorkspaceError, OSError) as error:
        _log.warning("%s failed: %s", what, error)
