"""Ends the tasks of servers that died, and clears away what is no longer needed."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio

from mcp_subagents.errors import SubagentsError, WorkspaceError
from mcp_subagents.events import INTERRUPTED
from mcp_subagents.runs.services import Services
from mcp_subagents.store.task import Task, ended_task
from mcp_subagents.tasks.background import Background

_logger = logging.getLogger(__name__)

_DELETED_AT_ONCE = 50
_RECOVERY_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Collected:
    """What `tasks gc` did."""

    freed: list[str]
    kept: list[str]
    """The tasks that still hold their work."""
    expired: int


class Recovery:
    """Interrupts the tasks of dead processes, finishes what those left half done, and deletes old tasks."""

    def __init__(self, services: Services, background: Background) -> None:
        self._services = services
        self._background = background
        self._reaping = anyio.Lock(fast_acquire=True)

    async def notice_deaths(self) -> None:
        """Saving a dead server's work can be slow. Until it is done, its tasks are still shown as live."""
        owners = await self._services.store.owners()
        if self._reaping.locked() or not all(map(self._services.owners.is_alive, owners)):
            with suppress(TimeoutError):
                await self._background.wait_for(self._reap, _RECOVERY_SECONDS)

    async def tidy(self) -> None:
        """At start-up: interrupted tasks, half-done applies, leftover worktrees and tasks past their retention."""
        if not self._services.store.database.path.exists():
            return
        await self._reap()
        await self._sweep()
        await anyio.to_thread.run_sync(self._services.owners.remove_stale_locks)
        await self._expire()

    async def collect(self, named: Sequence[str]) -> Collected:
        """Frees what ended tasks keep for diff and undo. Unapplied work is kept unless its task is named."""
        services = self._services
        await self._reap()
        await self._sweep()
        freed: list[str] = []
        kept: list[str] = []
        named = await self._with_attempts(named)
        for task_id in named or await services.git(services.workspaces.housekeeping.collectable):
            if await services.store.owner_of(task_id) is None:
                gone = await services.git(partial(services.workspaces.housekeeping.forget, task_id, force=bool(named)))
                (freed if gone else kept).append(task_id)
            elif named:
                kept.append(task_id)
        if not named:
            await services.git(partial(services.workspaces.housekeeping.collect_idle, everything=True))
        return Collected(freed, kept, 0 if named else await self._expire())

    async def _reap(self) -> None:
        """When this returns, every task that the store calls live has a live owner."""
        store = self._services.store
        owners = self._services.owners
        async with self._reaping:
            for owner in await store.owners():
                if not owners.is_alive(owner):
                    with anyio.CancelScope(shield=True):
                        await self._interrupt(await store.adopt(owner, owners.claim()))

    async def _sweep(self) -> None:
        def is_live(task_id: str) -> bool:
            return anyio.from_thread.run(self._services.store.owner_of, task_id) is not None

        await self._services.git(partial(self._services.workspaces.housekeeping.sweep, is_live))

    async def _expire(self) -> int:
        """Deletes old tasks, unless they have work that was never applied.

        Releasing work runs git, so it happens between two transactions. The first marks the tasks, so that none is
        continued meanwhile.
        """
        services = self._services
        days = services.settings_for(None).retention_days
        if not days:
            return 0
        moment = time.time() - days * 86400
        old = await services.store.ended_before(moment)
        deleted = 0
        for start in range(0, len(old), _DELETED_AT_ONCE):
            groups = {each: await self._with_attempts([each]) for each in old[start : start + _DELETED_AT_ONCE]}
            batch = await services.git(partial(self._without_unapplied_work, groups))
            with anyio.CancelScope(shield=True):
                marked = await services.store.mark_expiring(batch, moment)
                released = await services.git(partial(self._release, {each: groups[each] for each in marked}))
                deleted += await services.store.delete_expiring(marked, released)
        return deleted

    async def _with_attempts(self, task_ids: Sequence[str]) -> list[str]:
        attempts = [each.id for task_id in task_ids for each in await self._services.store.attempts(task_id)]
        return list(dict.fromkeys([*task_ids, *attempts]))

    def _without_unapplied_work(self, groups: Mapping[str, Sequence[str]]) -> list[str]:
        found = []
        for task_id, members in groups.items():
            with suppress(WorkspaceError):
                works = filter(None, map(self._services.workspaces.get, members))
                if not any(work.status in ("ready", "conflict", "unsaved") for work in works):
                    found.append(task_id)
        return found

    def _release(self, groups: Mapping[str, Sequence[str]]) -> list[str]:
        delete = self._services.workspaces.housekeeping.delete
        return [task_id for task_id, members in groups.items() if all(map(delete, members))]

    async def _interrupt(self, tasks: Sequence[Task]) -> None:
        services = self._services
        async with anyio.create_task_group() as saving:
            for task in tasks:
                if task.isolation and task.state != "queued":
                    saving.start_soon(self._save, task)
        for task in tasks:
            await services.store.end(ended_task(task, INTERRUPTED))
            _logger.info("Task %s was interrupted by the end of its server", task.id)
            if task.isolation:
                self._background.start(partial(services.git, partial(services.workspaces.clean, task.id)))

    async def _save(self, task: Task) -> None:
        try:
            await self._services.git(partial(self._services.workspaces.save, task.id))
        except (SubagentsError, OSError) as error:
            task.evidence.warnings.append(f"The work could not be saved, and was left where it is: {error}")
