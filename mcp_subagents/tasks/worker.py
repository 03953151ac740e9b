"""Runs stored tasks in this process."""

import importlib
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from mcp_subagents.errors import RequestError, SubagentsError
from mcp_subagents.events import CANCELLED, INTERRUPTED, Ending
from mcp_subagents.runs.admission import stored_spec
from mcp_subagents.runs.budget import Budget
from mcp_subagents.runs.services import Services
from mcp_subagents.store.task import Answer, ended_task
from mcp_subagents.tasks.background import Background
from mcp_subagents.tasks.configuration import Configurations

if TYPE_CHECKING:
    from mcp_subagents.runs.run import Run

_logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


def queue_full(max_queued: int) -> RequestError:
    return RequestError("queue_full", f"The queue is full (`max_queued` is {max_queued}). Wait for tasks to end.")


class Worker:
    """Claims queued tasks from the store and runs them. It knows nothing of a task but what is stored."""

    def __init__(self, services: Services, configurations: Configurations, background: Background) -> None:
        self.live: dict[str, Run] = {}
        """The runs of this process by task id, children included. Each adds and removes itself."""
        self._services = services
        self._configurations = configurations
        self._background = background
        self._executing: set[Run] = set()
        """Top-level runs, which go on clearing up after their task has ended."""
        self._reserved = 0
        self._listening = False
        self._closing = False

    @property
    def is_idle(self) -> bool:
        return not self._executing

    @asynccontextmanager
    async def room_in_queue(self, max_queued: int) -> AsyncIterator[None]:
        """Holds a place for a task while it is being stored."""
        if len(self._executing) + self._reserved >= max_queued:
            queued = sum(run.task.state == "queued" and not run.holds_slot for run in self._executing)
            if queued + self._reserved - self._services.slots.free >= max_queued:
                raise queue_full(max_queued)
        self._reserved += 1
        try:
            yield
        finally:
            self._reserved -= 1

    async def load(self) -> None:
        await anyio.to_thread.run_sync(importlib.import_module, "mcp_subagents.runs.run")

    async def claim(self, task_id: str) -> None:
        """Starts a queued task. One whose agent or settings have become unusable since it was stored ends at once."""
        services = self._services
        task = await services.store.get(task_id)
        try:
            catalog = self._configurations.of(tuple(map(Path, task.caller_projects))).catalog
            spec = await stored_spec(task, catalog, services)
        except SubagentsError as error:
            await services.store.end(ended_task(task, Ending("internal", str(error))))
            return
        from mcp_subagents.runs.run import Run  # It brings in every tool, which would slow the start of `serve`.

        run = Run(spec, services, self.live, budget=Budget(spec.settings))
        self._executing.add(run)
        self._background.start(partial(self._execute, run))
        if self._closing:
            run.stop(INTERRUPTED)
        if not self._listening:
            self._listening = True
            self._background.start(self._listen)

    def cancel(self, task_id: str) -> bool:
        """False if the task does not run here."""
        run = self.live.get(task_id)
        if run:
            run.stop(INTERRUPTED if self._closing else CANCELLED)
        return run is not None

    def close(self) -> None:
        """Interrupts every run, and any that is claimed later. Each saves its work."""
        self._closing = True
        for run in self._executing:
            run.stop(INTERRUPTED)

    async def take_signals(self) -> None:
        """Delivers the answers and cancellations that were posted to the store, by any process."""
        store = self._services.store
        for signal in await store.take_signals(self.live):
            if signal.kind == "cancel":
                self.cancel(signal.task_id)
            elif run := self.live.get(signal.task_id):
                answer = Answer(**json.loads(signal.text))
                if not run.deliver(answer) and answer.text:
                    await store.post(run.id, "message", answer.text)

    async def _execute(self, run: "Run") -> None:
        try:
            await run.execute()
        except Exception:
            _logger.exception("Task %s could not be ended cleanly", run.id)
        finally:
            self._executing.discard(run)

    async def _listen(self) -> None:
        while self._executing:
            try:
                await self.take_signals()
            except SubagentsError as error:
                _logger.debug("No signals could be read: %s", error)
            await anyio.sleep(_POLL_SECONDS)
        self._listening = False
