"""The life of a task's workspace: open, save, clean, then apply or discard.

Everything here blocks, and is safe across threads and processes.
"""

import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mcp_subagents.errors import RequestError, SubagentsError, WorkspaceError
from mcp_subagents.git.checkout import IN_PLACE, Checkout, usable_checkout
from mcp_subagents.requests import Apply
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import Isolation as IsolationName
from mcp_subagents.settings.schema import Settings
from mcp_subagents.util.files import remove_tree
from mcp_subagents.util.locks import claim, claimed_elsewhere, give_up
from mcp_subagents.workspace.diffs import DiffPage, diff_page
from mcp_subagents.workspace.housekeeping import Housekeeping
from mcp_subagents.workspace.isolation import Conditions, Isolation, Opened
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.steps import Steps, logged
from mcp_subagents.workspace.work import Reverified, Work

_NO_NEEDS = Needs()
_PLAINLY = Apply()
_NO_CONDITIONS = Conditions()
_log = logging.getLogger(__name__)


class Workspaces:
    """Opens, saves and applies the work of every task, under that task's lock."""

    def __init__(self, home: Home) -> None:
        self._records = Records(home)
        self._steps = Steps(self._records)
        self.housekeeping = Housekeeping(self._records, self._steps)

    def fork(self, task_id: str, source_id: str, project: Path, isolation: IsolationName) -> None:
        """Fixes what a new fork starts from. If this fails, its first run says so."""
        from mcp_subagents.workspace.worktree.forks import inherit

        if self._records.read(task_id):
            return
        with logged(f"Forking task {source_id}"), self._steps.locked(source_id) as source, self._steps.locked(task_id):
            record = self._new_record(task_id, project, isolation)
            record.fork_of = source_id
            record.inherited = "nothing"
            if source:
                with logged(f"Copying the work of task {source_id}"):
                    inherit(self._records, source, record)
            self._records.write(record)

    def share_base(self, task_ids: Sequence[str], project: Path, settings: Settings) -> None:
        """Fixes one base for new tasks that will each have a worktree."""
        from mcp_subagents.workspace.worktree.siblings import store_siblings

        with self._steps.locked(task_ids[0]):
            template = self._new_record(task_ids[0], project, "worktree")
        store_siblings(self._records, template, task_ids, settings)

    def open(
        self,
        task_id: str,
        project: Path,
        isolation: IsolationName,
        scopes: Sequence[str],
        settings: Settings,
        needs: Needs = _NO_NEEDS,
    ) -> Opened:
        """Starts a run, in the last one's folder if that was saved but not yet cleaned.

        Until `save`, no other process saves, cleans or opens this task.
        """
        from mcp_subagents.workspace.worktree.forks import first_notes

        records = self._records
        with self._steps.locked(task_id) as record:
            if not claim(records.claim_file(task_id)):
                raise WorkspaceError(f"Task {task_id} is running in another server. Wait for it to end.")
            try:
                record = self._steps.saved(record) if record else self._new_record(task_id, project, isolation)
                notes = first_notes(records, record)
                opened = self._steps.place(record).open(scopes, settings, needs)
                if record.inherited:
                    opened = replace(opened, notes=(*notes, *opened.notes))
                    record.inherited = None
                    records.write(record)
            except BaseException:
                give_up(records.claim_file(task_id))
                with suppress(SubagentsError, OSError):
                    self._steps.tidy(task_id)
                raise
        self._records.empty_trash(task_id)
        return opened

    def after_setup(self, task_id: str) -> None:
        """What is in the worktree now is not the agent's work."""
        from mcp_subagents.workspace.worktree.worktree import Worktree

        with self._steps.locked(task_id) as record:
            if record and record.phase == "open":
                Worktree(self._records, record).after_setup()

    def save(self, task_id: str, *, finished: bool = False) -> Work | None:
        """Ends a run, which the agent may have `finished`. If that fails, it is `unsaved` and the folder stays."""
        with self._steps.locked(task_id) as record:
            if not record:
                return None
            if not claimed_elsewhere(self._records.claim_file(task_id)):
                is_gone = record.isolation == "worktree" and not os.path.lexists(self._records.folder(task_id))
                record = self._steps.saved(record, finished)
                give_up(self._records.claim_file(task_id))
                if finished and is_gone:
                    raise WorkspaceError("The worktree was removed while the agent worked in it. Continue the task.")
            return self._work(record)

    def clean(self, task_id: str) -> None:
        """Removes the folder if its work is saved. What cannot be removed now is left for a later sweep."""
        try:
            with self._steps.locked(task_id):
                self._steps.tidy(task_id)
                record = self._records.read(task_id)
            self._clear(task_id, record)
        except WorkspaceError as error:
            _log.warning("The workspace of task %s was not removed: %s", task_id, error)

    def get(self, task_id: str, *, has_ended: bool = False) -> Work | None:
        """A run that `has_ended` with its record still open could not even store that it is unsaved."""
        record = self._records.read(task_id)
        if record and has_ended and record.phase == "open":
            self._steps.note_unsaved(record)
        return self._work(record) if record else None

    def diff(self, task_id: str, paths: Sequence[str] = ()) -> str:
        with self._steps.locked(task_id) as record:
            return "".join(self._steps.place(record).changes().patch(paths)) if record else ""

    def version(self, task_id: str) -> str:
        """Equal for the same changes to the same base."""
        with self._steps.locked(task_id) as record:
            return self._steps.place(record).changes().version if record else ""

    def diff_page(self, task_id: str, offset: int, max_chars: int, paths: Sequence[str] = ()) -> DiffPage:
        with self._steps.locked(task_id) as record:
            if not record:
                return DiffPage("", 0, 0)
            changes = self._steps.place(record).changes()
            return diff_page(changes, paths, offset, max_chars, self._records.kept_diff(task_id))

    def apply(self, task_id: str, how: Apply = _PLAINLY, conditions: Conditions = _NO_CONDITIONS) -> Work:
        """Call `clean` afterwards. With `reverify` it raises `Unverified` until the conditions name the merged tree."""
        with self._ended(task_id) as place:
            if place.record.phase == "unsaved":
                raise RequestError("unsaved", " ".join(place.record.warnings["save"]))
            place.apply(how, conditions)
        return self._work(place.record)

    def discard(self, task_id: str) -> Work:
        """Call `clean` afterwards. Changes that cannot be saved are deleted for good."""
        with self._ended(task_id) as place:
            if place.record.phase == "unsaved":
                place.abandon()
            place.discard()
        return self._work(place.record)

    def note_failed_check(self, task_id: str, outcome: Reverified, *, is_conflict: bool) -> None:
        from mcp_subagents.workspace.worktree.worktree import Worktree

        with self._ended(task_id) as place:
            Worktree(self._records, place.record).note_failed_check(outcome, is_conflict=is_conflict)

    def new_throwaway(self, task_id: str, tree: str | None) -> str:
        """The id of a new record that `open` gives a worktree of `tree`, or of the task's base, to run a check in."""
        from mcp_subagents.workspace.worktree.throwaway import throwaway_of

        with self._steps.locked(task_id) as source:
            if not source:
                raise WorkspaceError(f"Task {task_id} has no workspace.")
            record = throwaway_of(self._records, source, tree)
        return self._store_throwaway(record)

    def new_throwaway_of_checkout(self, project: Path) -> str:
        """As `new_throwaway`, for a worktree of the user's files as they are now."""
        record = self._new_record(f"check-{secrets.token_hex(4)}", project, "worktree")
        return self._store_throwaway(replace(record, is_throwaway=True))

    def _store_throwaway(self, record: Record) -> str:
        with self._steps.locked(record.task_id):
            claim(self._records.claim_file(record.task_id))
            self._records.run_data(record.task_id).mkdir()
            self._records.write(record)
        return record.task_id

    def drop_throwaway(self, task_id: str) -> None:
        with logged(f"Removing {task_id}"):
            with self._steps.locked(task_id) as record:
                give_up(self._records.claim_file(task_id))
                if record:
                    self._steps.drop(record)
            self._clear(task_id, record)

    def _clear(self, task_id: str, record: Record | None) -> None:
        """Deletes the folders that a task has given up, or keeps them for reuse. Slow, and needs no lock."""
        if record and record.isolation == "worktree":
            from mcp_subagents.workspace.worktree import idle

            idle.clear_used(self._records, record)
        self._records.empty_trash(task_id)

    def _work(self, record: Record) -> Work:
        return record.as_work(self._records.folder(record.task_id))

    @contextmanager
    def _ended(self, task_id: str) -> Iterator[Isolation]:
        with self._steps.locked(task_id) as record:
            if not record:
                raise RequestError("no_changes", f"Task {task_id} changed no files.")
            if self._steps.is_running(task_id):
                raise RequestError("task_running", f"Task {task_id} has not ended. Wait for it, or cancel it.")
            record = self._steps.saved(record)
            remove_tree(self._records.kept_diff(task_id))
            if record.forgotten and (record.isolation == "none" or record.current.status not in (None, "applied")):
                raise RequestError("collected", f"What task {task_id} kept was removed by `tasks gc` or retention.")
            place = self._steps.place(record)
            try:
                if record.phase not in ("closed", "unsaved"):
                    place.close()
                yield place
            finally:
                with logged(f"Tidying task {task_id}"):
                    self._steps.tidy(task_id)

    def _new_record(self, task_id: str, project: Path, isolation: IsolationName) -> Record:
        project = project.resolve()
        if not project.is_dir():
            raise WorkspaceError(f"The project folder {project} does not exist.")
        checkout: Checkout | None = None
        try:
            checkout = usable_checkout(project)
        except WorkspaceError as error:
            if isolation == "worktree":
                raise WorkspaceError(f"{error} {IN_PLACE}") from error
        if os.path.lexists(folder := self._records.folder(task_id)):
            raise WorkspaceError(f"{folder} exists but belongs to no task. Move it away.")
        git_dirs = (str(checkout.git_dir), str(checkout.common_dir)) if checkout else (None, None)
        return Record(task_id, isolation, str(project), str(checkout.top if checkout else project), *git_dirs)
