"""Ties a run to the cluster. Imported only where the settings name one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from mcp_subagents.cluster.connection import CONNECTIONS
from mcp_subagents.cluster.remote import RemoteWorktree, Reporter, Waiting
from mcp_subagents.cluster.shell import open_cluster_shell
from mcp_subagents.events import Phase
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.runs.scheduler import SlotHolder
from mcp_subagents.runs.shells import OpenOnNode
from mcp_subagents.sandbox.base import NoShell, Shell, ShellCallbacks
from mcp_subagents.sandbox.shell import combined_access
from mcp_subagents.settings.home import Home
from mcp_subagents.workspace.record import Records
from mcp_subagents.workspace.workspace import Workspace


class OnCluster:
    """Opens shells on the node that mirrors one worktree. The first of them takes the node."""

    def __init__(
        self, spec: RunSpec, workspace: Workspace, home: Home, record_id: str, recorder: Recorder | None
    ) -> None:
        assert spec.settings.cluster
        self._remote = RemoteWorktree(
            partial(CONNECTIONS.reserve, spec.settings.cluster, spec.task.id),
            workspace,
            records=Records(home),
            task_id=record_id,
            settings=spec.settings,
            policy=spec.rights.policy,
            reporter=Reporter(recorder.note_node, recorder.warn) if recorder else Reporter(),
        )

    def opener_for_run(self, spec: RunSpec, recorder: Recorder, slot: SlotHolder) -> OpenOnNode:
        """For the worktree's own run, or a child's."""

        @asynccontextmanager
        async def waiting() -> AsyncIterator[None]:
            phase = recorder.task.phase
            await recorder.enter(Phase.WAITING_FOR_NODE)
            async with slot.lent():
                yield
            await recorder.enter(phase)

        return partial(self.open_shell, spec, waiting)

    async def open_shell(
        self, spec: RunSpec, waiting: Waiting, workspace: Workspace, callbacks: ShellCallbacks
    ) -> Shell | NoShell:
        access = combined_access(spec.settings, spec.rights.definition.shell)
        return await open_cluster_shell(
            self._remote, workspace, access, policy=spec.rights.policy, callbacks=callbacks, waiting=waiting
        )

    async def aclose(self) -> None:
        await self._remote.aclose()
