"""Opens a task's shell: the best sandbox that there is, or no shell.

It brings in every sandbox, so code that each run passes through imports it only where it is needed.
"""

import anyio

from mcp_subagents.permissions.policy import Policy
from mcp_subagents.process.interpreters import find_interpreter
from mcp_subagents.process.launcher import Finished
from mcp_subagents.sandbox.backends.bubblewrap import Bubblewrap
from mcp_subagents.sandbox.base import NoShell, Shell, ShellCallbacks
from mcp_subagents.sandbox.choice import Choice, choose
from mcp_subagents.sandbox.credentials import credential_paths
from mcp_subagents.sandbox.limits import Limits
from mcp_subagents.sandbox.local import LocalShell
from mcp_subagents.sandbox.plan import FULL, Backend
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.host_patterns import loopback_ports
from mcp_subagents.settings.schema import Settings, ShellAccess
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.workspace import Workspace

_PROBE_SECONDS = 30


async def open_shell(
    home: Home,
    settings: Settings,
    workspace: Workspace,
    access: ShellAccess | None,
    *,
    writable: bool,
    callbacks: ShellCallbacks | None = None,
) -> Shell | NoShell:
    writable = writable and workspace.writable
    backend = None
    if settings.sandbox != "off":
        choice = await choose(_probe)
        if refusal := _refusal(choice, settings):
            return refusal
        backend = choice.backend

    if (workspace.is_scoped or not writable) and not (backend and "closed_paths" in backend.enforces):
        need = "keep a shell within its write scopes" if writable else "keep a shell from writing"
        if backend is None:
            return NoShell(
                f'With sandbox = "off" nothing can {need}.', 'Set sandbox = "auto" where there is a sandbox.'
            )
        return NoShell(f"Landlock cannot {need}, and {'; '.join(choice.faults)}.", f"{choice.remedy}.")

    both = combined_access(settings, access)
    callbacks = callbacks or ShellCallbacks()
    shell = LocalShell(backend, home, workspace, both, Limits.of(settings), callbacks, writable=writable)
    if both.shell_hosts and shell.network.open and not both.shell_network:
        cause = "Landlock leaves" if backend else 'sandbox = "off" leaves'
        callbacks.warn(f"`shell_hosts` was not enforced: {cause} the whole network open.")
    return shell


def combined_access(settings: Settings, access: ShellAccess | None) -> ShellAccess:
    """What the settings and a definition open together."""
    access = access or ShellAccess()
    hosts = tuple(dict.fromkeys([*settings.shell_hosts, *access.shell_hosts]))
    return ShellAccess(
        shell_network=settings.shell_network or access.shell_network,
        shell_ports=tuple(sorted({*settings.shell_ports, *access.shell_ports, *loopback_ports(hosts)})),
        shell_hosts=hosts,
        shell_env=(*settings.shell_env, *access.shell_env),
        shell_writable=(*settings.shell_writable, *access.shell_writable),
    )


async def worktree_needs(settings: Settings, policy: Policy) -> Needs:
    """What a worktree must be like for the shells that `open_shell` will give."""
    backend = None if settings.sandbox == "off" else (await choose(_probe)).backend
    hidden = tuple(await anyio.to_thread.run_sync(credential_paths))
    return Needs(policy, hidden, backend.program if isinstance(backend, Bubblewrap) else None)


async def sandbox_status(settings: Settings) -> tuple[str | None, str]:
    """The sandbox in force, or None if agents get no shell, and a sentence about it."""
    if settings.sandbox == "off":
        language = find_interpreter().language
        return "off", f'sandbox = "off": {language} runs unconfined, and read-only or scoped tasks get no shell.'
    choice = await choose(_probe)
    if refusal := _refusal(choice, settings):
        return None, f"Agents get no shell. {refusal.reason} {refusal.remedy}"
    assert choice.backend
    if choice.backend.enforces >= FULL:
        return choice.backend.name, f"Commands run under {choice.backend.name}."
    return choice.backend.name, (
        f"Only Landlock is in force, since {'; '.join(choice.faults)}. It confines writes but leaves the network and"
        f" Unix sockets open, whatever `shell_hosts` lists, and read-only or scoped tasks get no shell."
        f" {choice.remedy}."
    )


def _refusal(choice: Choice, settings: Settings) -> NoShell | None:
    faults = "; ".join(choice.faults)
    if choice.backend is None:
        consent = 'sandbox = "off" to let commands run unconfined.'
        remedy = f"{choice.remedy}, or set {consent}" if choice.remedy else f"Set {consent}"
        return NoShell(f"There is no sandbox: {faults}.", remedy)
    if settings.sandbox == "required" and not choice.backend.enforces >= FULL:
        remedy = f'{choice.remedy}, or set sandbox = "auto" to accept Landlock.'
        return NoShell(f'sandbox = "required" needs a full sandbox, and {faults}.', remedy)
    return None


async def _probe(backend: Backend, home: Home, workspace: Workspace, script: str) -> Finished:
    shell = LocalShell(backend, home, workspace, ShellAccess(), Limits.of(Settings()), ShellCallbacks(), writable=True)
    try:
        return await shell.run(script, timeout=_PROBE_SECONDS, max_chars=2000)
    finally:
        await shell.aclose()
