"""What all the runs of one process share."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio

from mcp_subagents.errors import SettingsError
from mcp_subagents.runs.scheduler import Slots
from mcp_subagents.runs.shared_slots import SharedSlots
from mcp_subagents.settings.load import load_settings
from mcp_subagents.settings.options import GlobalOptions
from mcp_subagents.settings.schema import LspServer, Settings
from mcp_subagents.store.detached import DetachedStore
from mcp_subagents.store.owners import Owners
from mcp_subagents.store.store import Store
from mcp_subagents.tools.mcp.pool import McpPool
from mcp_subagents.util.sharing import SharedCalls

if TYPE_CHECKING:
    from mcp_subagents.providers.resolve import Models
    from mcp_subagents.workspace.leases import Leases
    from mcp_subagents.workspace.manager import Workspaces

_logger = logging.getLogger(__name__)

T = TypeVar("T")

_GIT_THREADS = 16
# Setting up a run is mostly Python. More threads would do it no faster, and would take the lock from the event loop.
_SETUP_THREADS = 2


class Services:
    """Holds the store, the slots, the workspaces and the connections that the runs of one process share.

    What a server does not need in order to list its tools is imported on first use.
    """

    def __init__(self, options: GlobalOptions) -> None:
        self.home = options.home
        self.agent_dirs = options.agent_dirs
        self._overrides = options.overrides
        self.store = Store(self.home.state_dir)
        self.owners = Owners(self.home)
        self.detached = DetachedStore(self.store.database, self.owners)
        max_concurrent = self.common_settings(options.projects).max_concurrent
        self.shared_slots = SharedSlots(max_concurrent, self.home, self.detached)
        self.slots = Slots(max_concurrent, self.shared_slots)
        self.statuses = SharedCalls[str]()
        self.language_servers = SharedCalls[dict[str, LspServer]]()
        self._models: Models | None = None
        self.mcp_pool = McpPool()
        self._git_threads = anyio.CapacityLimiter(_GIT_THREADS)
        self.setup_threads = anyio.CapacityLimiter(_SETUP_THREADS)

    @cached_property
    def workspaces(self) -> "Workspaces":
        from mcp_subagents.workspace.manager import Workspaces

        return Workspaces(self.home)

    @cached_property
    def leases(self) -> "Leases":
        from mcp_subagents.workspace.leases import Leases

        return Leases(self.home)

    @property
    def models(self) -> "Models":
        if self._models is None:
            from mcp_subagents.providers.resolve import Models

            self._models = Models()
        return self._models

    @asynccontextmanager
    async def connections(self) -> AsyncIterator[None]:
        """Leaving the block closes the connections to models and to other MCP servers."""
        try:
            async with self.mcp_pool:
                yield
        finally:
            if self._models:
                await self._models.aclose()

    def settings_for(self, project: Path | None) -> Settings:
        return load_settings(self.home, project, self._overrides)

    def common_settings(self, projects: Sequence[Path]) -> Settings:
        """For what belongs to no one task, such as the queue: the only project's settings, or else the user's."""
        if len(projects) == 1:
            try:
                return self.settings_for(projects[0])
            except SettingsError as error:
                # A repository must not be able to stop its host from starting. Every new task reports the fault.
                _logger.warning("%s", error)
        return self.settings_for(None)

    async def git(self, work: Callable[[], T]) -> T:
        """Runs workspace work, which can wait long for locks, on threads that nothing else needs."""
        return await anyio.to_thread.run_sync(work, limiter=self._git_threads)
