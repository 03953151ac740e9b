"""Runs tasks in a process of their own, which outlives whoever submitted them and exits when they have ended.

One worker serves all submitters that have the same flags and environment. Keys reach it only by that environment.
"""

import hashlib
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import Process
from pydantic import TypeAdapter

from mcp_subagents import __version__
from mcp_subagents.errors import StoreError
from mcp_subagents.events import Ending
from mcp_subagents.process.detach import open_detached
from mcp_subagents.runs.services import Services
from mcp_subagents.settings.options import GlobalOptions
from mcp_subagents.settings.schema import Settings
from mcp_subagents.store.task import Task, ended_task
from mcp_subagents.tasks.configuration import Configurations
from mcp_subagents.tasks.worker import Worker, queue_full

_logger = logging.getLogger(__name__)

READY = b"ready\n"
"""What a worker prints once it is registered. It then stays at least until its input is closed."""

_POLL_SECONDS = 0.1
_START_SECONDS = 30
# A shell changes these from one command to the next.
_PASSING_VARIABLES = ("_", "OLDPWD", "SHLVL")


class Detacher:
    """Hands stored tasks to a worker process, and starts one if there is none."""

    def __init__(self, options: GlobalOptions, services: Services) -> None:
        self._options = options
        self._services = services
        self._one_at_a_time = anyio.Lock()

    @asynccontextmanager
    async def room_in_queue(self, settings: Settings) -> AsyncIterator[None]:
        """Lets in one task at a time, so that calls that arrive together share one worker."""
        async with self._one_at_a_time:
            if await self._services.detached.count_wanting_slots() >= settings.max_concurrent + settings.max_queued:
                raise queue_full(settings.max_queued)
            yield

    async def hand_over(self, task: Task) -> None:
        """Returns when the stored task no longer depends on this process, or has ended with an error."""
        try:
            await self._hand_over(task)
        except (OSError, StoreError) as error:
            detail = f"The task could not be detached: {error}. Continue it with `detach` set to false."
            await self._services.store.end(ended_task(task, Ending("internal", detail)))

    async def _hand_over(self, task: Task) -> None:
        options = TypeAdapter(GlobalOptions).dump_json(self._options).decode()
        variables = sorted(pair for pair in os.environ.items() if pair[0] not in _PASSING_VARIABLES)
        described = ascii([sys.executable, __version__, options, variables])
        setup = hashlib.sha256(described.encode()).hexdigest()
        if await self._offer(task, setup):
            return
        argv = [sys.executable, "-P", "-m", "mcp_subagents.cli.detached_worker", setup, options]
        async with await open_detached(argv) as process:
            printed = await _output_until_ready(process)
            if not await self._offer(task, setup):
                last_line = printed.strip().rpartition("\n")[2]
                raise OSError(f"its process did not start ({last_line or 'it printed nothing'})")

    async def _offer(self, task: Task, setup: str) -> bool:
        for worker in await self._services.detached.workers():
            if worker.setup == setup:
                self._services.shared_slots.count_running()
                if await self._services.detached.hand_over(task, worker):
                    return True
        return False


class DetachedWorker:
    """Runs the tasks that are handed to this process, until it has none."""

    def __init__(self, services: Services, configurations: Configurations, worker: Worker) -> None:
        self._services = services
        self._configurations = configurations
        self._worker = worker

    async def register(self, setup: str) -> None:
        await self._services.detached.register(setup)

    async def run_until_idle(self) -> None:
        while True:
            try:
                await self._claim(await self._services.detached.take_handed_over())
                if self._worker.is_idle and await self._services.detached.retire():
                    return
            except StoreError as error:
                if self._worker.is_idle:
                    raise
                _logger.debug("No further task could be taken: %s", error)
            await anyio.sleep(_POLL_SECONDS)

    async def _claim(self, task_ids: list[str]) -> None:
        tasks = [await self._services.store.get(task_id) for task_id in task_ids]
        # No files are watched here, and a run must have today's definitions.
        for projects in {task.caller_projects for task in tasks}:
            self._configurations.forget(tuple(map(Path, projects)))
        for task in tasks:
            await self._worker.claim(task.id)


async def _output_until_ready(process: Process) -> str:
    assert process.stdout
    printed = b""
    with anyio.move_on_after(_START_SECONDS):
        async for chunk in process.stdout:
            printed += chunk
            if printed.endswith(READY):
                break
    return printed.decode(errors="replace")
