"""Finishes what killed servers left, and frees what ended tasks keep.

Everything here blocks, and is safe across threads and processes.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.util.locks import claimed_elsewhere, give_up
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.steps import Steps, logged


class Housekeeping:
    def __init__(self, records: Records, steps: Steps) -> None:
        self._records = records
        self._steps = steps

    def sweep(self, is_live: Callable[[str], bool]) -> None:
        """Finishes what killed servers left half done. It looks only at tasks that were never tidied."""
        from mcp_subagents.workspace.transaction import checkout_lock, unsettled

        records = self._records
        for top in unsettled(records):
            with logged(f"Recovering {top}"), checkout_lock(records, top):
                pass
        for task_id in os.listdir(records.area("runs")):
            with logged(f"Tidying task {task_id}"), self._steps.locked(task_id) as record:
                if record and record.is_throwaway:
                    if not self._steps.is_running(task_id):
                        self._steps.drop(record)
                elif not is_live(task_id) and not claimed_elsewhere(records.claim_file(task_id)):
                    if record:
                        self._steps.saved(record)
                    give_up(records.claim_file(task_id))
                    self._steps.tidy(task_id)
        self._records.empty_trash("*")
        self.collect_idle(everything=False)

    def collect_idle(self, *, everything: bool) -> None:
        """Deletes the folders that are kept for reuse: all, or those that have waited too long."""
        if any(os.listdir(self._records.area(area)) for area in ("idle", "used")):
            from mcp_subagents.workspace.worktree import idle

            idle.collect(self._records, everything=everything)

    def forget(self, task_id: str, *, force: bool = False) -> bool:
        """Frees an ended task's refs, copies and folder. False if it runs, or has unapplied work and is not forced."""
        with self._steps.locked(task_id) as record:
            is_done = not record or self._steps.forget(record, force)
        self._records.empty_trash(task_id)
        return is_done

    def delete(self, task_id: str) -> bool:
        """Forgets a task and drops its record. False if anything of it has to stay."""
        is_done = False
        with logged(f"Deleting task {task_id}"), self._steps.locked(task_id) as record:
            if is_done := not record or self._steps.forget(record, force=False):
                self._records.remove(task_id)
        self._records.empty_trash(task_id)
        return is_done

    def collectable(self) -> list[str]:
        """The ended tasks that still hold something. `forget` refuses those whose work is unapplied."""
        found = []
        for task_id in self._records.task_ids():
            with suppress(WorkspaceError):
                record = self._records.read(task_id)
                if record and not record.is_throwaway and self._is_collectable(record):
                    found.append(task_id)
        return found

    def _is_collectable(self, record: Record) -> bool:
        if record.phase in ("saved", "closed") and not record.forgotten:
            return self._steps.place(record).holds_anything()
        return record.phase == "unsaved"
