"""The three uses of a shell in a run: the agent's own commands, `verify` and `worktree_setup`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

import anyio

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.events import Phase
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.runs.services import Services
from mcp_subagents.sandbox.base import NoShell, Shell, ShellCallbacks
from mcp_subagents.sandbox.closed_paths import DeniedPaths, Obstacle, close_paths, denials_in_reach, extra_folders
from mcp_subagents.tools.hooks.runner import hook_scripts
from mcp_subagents.tools.toolbox import Approver, Refused
from mcp_subagents.workspace.workspace import Workspace

_NOT_NEEDED = NoShell("This agent has no shell.", "Add Bash to the definition's `tools`.")

_SETUP_OUTPUT_CHARS = 1000

OpenOnNode = Callable[[Workspace, ShellCallbacks], Awaitable[Shell | NoShell]]


@dataclass(frozen=True, slots=True)
class TaskShells:
    """One and the same shell, unless commands run on a cluster."""

    commands: Shell | NoShell
    """For the agent's commands and `verify`."""
    servers: Shell | NoShell
    """For the servers that tools talk to about the files on this machine."""


@asynccontextmanager
async def task_shells(
    spec: RunSpec,
    workspace: Workspace,
    services: Services,
    recorder: Recorder,
    approver: Approver,
    *,
    for_servers: bool,
    on_node: OpenOnNode | None,
) -> AsyncIterator[TaskShells]:
    """Leaving the block closes them."""
    rights = spec.rights
    for_commands = bool(spec.task.verify) or (rights.grants("Bash") and not rights.policy.denies_all("bash"))
    callbacks = _callbacks(recorder, approver)
    async with AsyncExitStack() as stack:

        async def opened(where: OpenOnNode | None) -> Shell | NoShell:
            shell = await open_guarded(spec, workspace, services, callbacks, where)
            if isinstance(shell, Shell):
                stack.push_async_callback(shell.aclose)
                recorder.note_sandbox(shell.sandbox)
            return shell

        local = await opened(None) if for_servers or (for_commands and not on_node) else _NOT_NEEDED
        commands = await opened(on_node) if for_commands and on_node else local
        if for_commands and isinstance(commands, NoShell):
            recorder.note_sandbox("none")
            recorder.warn(f"The agent had no shell. {commands.reason} {commands.remedy}")
        elif for_commands and spec.settings.cluster and not on_node and workspace.writable:
            recorder.warn("Commands ran on this machine, as only a task in a worktree uses the cluster.")
        yield TaskShells(commands, local)


def _callbacks(recorder: Recorder, approver: Approver) -> ShellCallbacks:
    async def approve(request: str) -> str | None:
        approval = await approver(request)
        return approval.reason if isinstance(approval, Refused) else None

    return ShellCallbacks(approve, partial(recorder.denied, "Bash"), recorder.warn)


async def open_guarded(
    spec: RunSpec, workspace: Workspace, services: Services, callbacks: ShellCallbacks, on_node: OpenOnNode | None
) -> Shell | NoShell:
    """A shell that cannot change hook scripts, agent definitions or the paths that rules close to edits."""
    from mcp_subagents.sandbox.shell import open_shell

    closed = await _denied_paths(spec, workspace, is_remote=bool(on_node)) if workspace.writable else None
    scripts = await anyio.to_thread.run_sync(hook_scripts, spec.hooks, workspace) if spec.hooks else ()
    frozen = (*workspace.frozen, *scripts, *filter(workspace.contains, services.agent_dirs))
    guarded = replace(workspace, frozen=frozen, denied=None if isinstance(closed, Obstacle) else closed)
    writable = not isinstance(closed, Obstacle)
    if on_node:
        shell = await on_node(replace(guarded, writable=writable and guarded.writable), callbacks)
    else:
        access = spec.rights.definition.shell
        shell = await open_shell(services.home, spec.settings, guarded, access, writable=writable, callbacks=callbacks)
    if not writable:
        state = "had to be" if isinstance(shell, NoShell) else "was"
        callbacks.warn(f"The shell {state} read-only: {closed}.")
    return shell


async def _denied_paths(spec: RunSpec, workspace: Workspace, *, is_remote: bool) -> DeniedPaths | Obstacle | None:
    from mcp_subagents.sandbox.shell import sandbox_status

    extra = extra_folders(spec.settings, spec.rights.definition, workspace)
    denials = denials_in_reach(spec.rights.policy, workspace, extra)
    if not denials:
        return None
    sandbox, _ = await sandbox_status(spec.settings)
    if is_remote and sandbox != "off":
        sandbox = "full"  # A node has such a sandbox, or is refused.
    return await anyio.to_thread.run_sync(close_paths, denials, workspace, extra, sandbox)


async def verify_shell(spec: RunSpec, shell: Shell | NoShell, approver: Approver) -> Shell | NoShell:
    """`verify` is not the agent's command, so its own rules do not bind it. The user's do, and so do a parent's."""
    command = spec.task.verify
    if not command or isinstance(shell, NoShell):
        return shell
    parents = spec.rights.ceilings if spec.task.is_child else ()
    if not all(parent.grants("Bash") for parent in parents):
        return NoShell("Its parent has no shell.", "Add Bash to the parent's `tools`.")
    verdict = Policy(spec.settings, ceilings=[parent.policy for parent in parents]).judge("bash", command)
    if verdict.action == "deny":
        return NoShell(verdict.reason, verdict.remedy)
    if verdict.action == "ask":
        approval = await approver(f"verify: {command}\n{verdict.reason}")
        if isinstance(approval, Refused):
            return NoShell(f"{verdict.reason} {approval.reason}", verdict.remedy)
    return shell


async def set_up_worktree(spec: RunSpec, workspace: Workspace, services: Services, recorder: Recorder) -> None:
    from mcp_subagents.sandbox.shell import open_shell

    settings = spec.settings
    task = spec.task
    if not settings.worktree_setup:
        return
    if settings.cluster:  # It runs on each node instead.
        await services.git(lambda: services.workspaces.after_setup(task.id))
        return
    shell = await open_shell(services.home, settings, replace(workspace, scopes=()), None, writable=True)
    if isinstance(shell, NoShell):
        recorder.warn(f"`worktree_setup` was not run. {shell.reason} {shell.remedy}")
        return
    # Installing needs the network, but once an agent has been here the command may run that agent's code.
    untouched = not task.evidence.tool_calls and not task.forked_from
    await recorder.enter(Phase.SETTING_UP)
    try:
        done = await shell.run(
            settings.worktree_setup, timeout=settings.timeout_seconds, max_chars=_SETUP_OUTPUT_CHARS, network=untouched
        )
    finally:
        with anyio.CancelScope(shield=True):
            await shell.aclose()
            await services.git(lambda: services.workspaces.after_setup(task.id))
    if done.exit_code == 0:
        return
    fault = f"`worktree_setup` ({settings.worktree_setup}) exited with {done.exit_code}"
    if untouched:
        raise WorkspaceError(f"{fault}. Fix that setting, then continue the task. Its output:\n{done.output}")
    recorder.warn(
        f"{fault}. In a worktree that holds an agent's work it needs `shell_hosts` or `shell_network` to go online."
    )
