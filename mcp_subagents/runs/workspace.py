"""A run's use of its workspace: lease, open, save and clean."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from mcp_subagents.errors import StoreError, SubagentsError, WorkspaceError
from mcp_subagents.events import Phase
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.delegation import child_workspace, scope_paths
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.runs.scheduler import SlotHolder
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.shells import OpenOnNode, set_up_worktree
from mcp_subagents.tools.mcp.pool import needs_sandbox
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.workspace import Workspace, reading_workspace

if TYPE_CHECKING:
    from mcp_subagents.runs.on_cluster import OnCluster

_logger = logging.getLogger(__name__)


class RunWorkspace:
    """Gives a run its workspace: its parent's, the project for reading, or one of its own whose work must be saved."""

    def __init__(self, spec: RunSpec, services: Services, *, recorder: Recorder, parent: "RunWorkspace | None") -> None:
        self._spec = spec
        self._services = services
        self._recorder = recorder
        self._parent = parent
        self._workspace: Workspace | None = None
        self._cluster: OnCluster | None = None
        self._has_own = False
        """Whether this run has begun to open a workspace of its own."""
        self._version_at_start: str | None = None
        self._has_files = anyio.Event()
        self._notes: Sequence[str] = ()

    @property
    def current(self) -> Workspace:
        assert self._workspace, "The workspace has not been opened."
        return self._workspace

    def on_node(self, slot: SlotHolder) -> OpenOnNode | None:
        """None unless this workspace's commands run on a cluster."""
        return self._cluster.opener_for_run(self._spec, self._recorder, slot) if self._cluster else None

    @property
    def owner(self) -> str:
        """The task whose work the changes here are."""
        return self._parent.owner if self._parent else self._spec.task.id

    async def has_changes(self) -> bool:
        page = await self._services.git(partial(self._services.workspaces.diff_page, self.owner, 0, 0))
        return bool(page.files)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """Waits for other tasks that write to the same files. A worktree's top-level task shares none."""
        task = self._spec.task
        if self._spec.rights.definition.read_only or (self._parent is None and task.isolation != "none"):
            yield
            return
        root = self._parent.current.cwd if self._parent else Path(task.project)
        paths = scope_paths(task.write_scopes, root) or (root,)
        await self._recorder.enter(Phase.WAITING_FOR_FILES)
        async with self._services.leases.hold(paths, task.parent_id or ""):
            yield

    @asynccontextmanager
    async def opening(self) -> AsyncIterator[None]:
        """Gives `current`. In a large repository its files may come later: see `wait_for_files`.

        If they cannot be had, the block is cancelled. After a `save` and before `clean`, this opens the same folder.
        """
        if not self._may_start_early():
            await self._open(None)
            self._has_files.set()
            yield
            return
        named = anyio.Event()

        def start_early(workspace: Workspace) -> None:
            self._use(workspace)
            named.set()

        async def open_all() -> None:
            await self._open(lambda workspace: anyio.from_thread.run_sync(start_early, workspace))
            self._has_files.set()
            named.set()

        async with anyio.create_task_group() as group:
            group.start_soon(open_all)
            await named.wait()
            yield

    @property
    def has_files(self) -> bool:
        return self._has_files.is_set()

    async def wait_for_files(self) -> None:
        if not self.has_files:
            await self._has_files.wait()

    def take_notes(self) -> Sequence[str]:
        """What the agent has yet to be told of how its workspace was opened."""
        notes = self._notes
        self._notes = ()
        return notes

    def _may_start_early(self) -> bool:
        """Whether the first model request can do without the files, and without the notes on earlier work."""
        spec = self._spec
        task = spec.task
        if self._parent or task.isolation != "worktree":
            return False
        has_earlier_work = self._has_own or task.runs > 1 or task.forked_from or task.winner
        settings = spec.settings
        runs_programs = settings.worktree_setup or spec.hooks or needs_sandbox(spec.rights.definition, settings)
        # Whether a rule against edits leaves the agent a shell depends on how many files it covers.
        return not (has_earlier_work or runs_programs or settings.cluster or spec.rights.policy.denials("edit"))

    def _use(self, own: Workspace) -> None:
        verify = self._spec.task.verify
        if verify and (why := own.misdirection(verify)):
            raise WorkspaceError(f"`verify` cannot be used: {why}")
        self._workspace = replace(own, writable=not self._spec.rights.definition.read_only)

    async def _open(self, start_early: Callable[[Workspace], None] | None) -> None:
        task = self._spec.task
        project = Path(task.project)
        if self._parent:
            self._workspace = child_workspace(self._spec, self._parent.current)
            self._cluster = self._parent._cluster
            return
        if task.isolation is None or task.awaits_winner:
            self._workspace = reading_workspace(project)
            return
        from mcp_subagents.sandbox.shell import worktree_needs

        self._has_own = True
        services = self._services
        settings = self._spec.settings
        needs = await worktree_needs(settings, self._spec.rights.policy) if task.isolation == "worktree" else Needs()
        needs = replace(needs, start_early=start_early)
        opened = await services.git(
            partial(services.workspaces.open, task.id, project, task.isolation, task.write_scopes, settings, needs)
        )
        self._use(opened.workspace)
        if opened.fresh and opened.isolation == "worktree":
            await set_up_worktree(self._spec, opened.workspace, services, self._recorder)
        self._notes = opened.notes
        if task.runs > 1 and self._version_at_start is None:
            self._version_at_start = await self._version()
        if settings.cluster and opened.isolation == "worktree":
            from mcp_subagents.runs.on_cluster import OnCluster

            self._cluster = OnCluster(self._spec, opened.workspace, services.home, task.id, self._recorder)

    async def save(self, *, finished: bool) -> None:
        """`finished`: the agent's report was accepted."""
        if not self._has_own:
            return
        with anyio.CancelScope(shield=True):
            if self._cluster:
                await self._cluster.aclose()
            with suppress(StoreError):  # The work matters more than the record of this phase.
                await self._recorder.enter(Phase.SAVING)
            if self._version_at_start is not None:
                self._recorder.note_left_unchanged(await self._version() == self._version_at_start)
            await self._services.git(partial(self._services.workspaces.save, self._spec.task.id, finished=finished))

    async def clean(self) -> None:
        if not self._has_own:
            return
        try:
            await self._services.git(partial(self._services.workspaces.clean, self._spec.task.id))
        except (SubagentsError, OSError) as error:
            _logger.warning("The worktree was not removed: %s", error)

    async def _version(self) -> str | None:
        """None if the files cannot be compared, which saving them will report."""
        try:
            return await self._services.git(partial(self._services.workspaces.version, self.owner))
        except WorkspaceError:
            return None
