"""Runs a task's `verify` on other files than those of its run, in a worktree that is then thrown away."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path

import anyio

from mcp_subagents.process.launcher import Finished
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.pipelines import with_strict_pipelines
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.shells import OpenOnNode, open_guarded, verify_shell
from mcp_subagents.sandbox.base import NoShell, ShellCallbacks
from mcp_subagents.sandbox.shell import worktree_needs
from mcp_subagents.tools.toolbox import Approver
from mcp_subagents.workspace.workspace import Workspace


async def verify_at(
    spec: RunSpec, services: Services, tree: str | None, *, approver: Approver, max_chars: int
) -> Finished | NoShell:
    """`tree` is a git tree with the task's work in it. None is the task's base, without any.

    `worktree_setup` runs first, and has the network only on the base. Elsewhere it may fail, as in a continued run.
    """
    settings = spec.settings
    assert spec.task.verify
    # The base of work in place is rebuilt from the checkout, whose ignored files the agent may have changed.
    is_untouched = tree is None and spec.task.isolation == "worktree"
    async with _throwaway_worktree(spec, services, tree) as (workspace, on_node):
        if why := workspace.misdirection(spec.task.verify):
            return NoShell(f"`verify` cannot be used: {why}", "Continue the task with another `verify`.")
        opened = await open_guarded(spec, workspace, services, ShellCallbacks(), on_node)
        if isinstance(opened, NoShell):
            return opened
        async with aclosing(opened):
            shell = await verify_shell(spec, opened, approver)
            if isinstance(shell, NoShell):
                return shell
            run = partial(shell.run, timeout=settings.timeout_seconds, max_chars=max_chars)
            setup = None
            if settings.worktree_setup and not on_node:  # A node is set up as it is taken.
                setup = await run(settings.worktree_setup, network=is_untouched)
            if setup and setup.exit_code != 0 and is_untouched:
                return NoShell(f"`worktree_setup` exited with {setup.exit_code}.", "Fix that setting.")
            command = with_strict_pipelines(spec.task.verify, shell.language)
            return await shell.run_repeatable(command, timeout=settings.timeout_seconds, max_chars=max_chars)


@asynccontextmanager
async def _throwaway_worktree(
    spec: RunSpec, services: Services, tree: str | None
) -> AsyncIterator[tuple[Workspace, OpenOnNode | None]]:
    workspaces = services.workspaces
    needs = await worktree_needs(spec.settings, spec.rights.policy)
    with anyio.CancelScope(shield=True):
        name = await services.git(partial(workspaces.new_throwaway, spec.task.id, tree))
    try:
        opened = await services.git(
            partial(workspaces.open, name, Path(spec.task.project), "worktree", (), spec.settings, needs)
        )
        if not spec.settings.cluster:
            yield opened.workspace, None
            return
        from mcp_subagents.runs.on_cluster import OnCluster

        async with aclosing(OnCluster(spec, opened.workspace, services.home, name, recorder=None)) as cluster:
            yield opened.workspace, partial(cluster.open_shell, spec, nullcontext)
    finally:
        with anyio.CancelScope(shield=True):
            await services.git(partial(workspaces.drop_throwaway, name))
