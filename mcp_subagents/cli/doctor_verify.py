"""`doctor --verify`: runs a command where a task's `verify` would run, with no model."""

import time
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from mcp_subagents.cli.doctor_sandbox import Finding
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.sandbox.base import NoShell, Shell, ShellCallbacks
from mcp_subagents.sandbox.shell import open_shell, worktree_needs
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import Settings
from mcp_subagents.workspace.manager import Workspaces
from mcp_subagents.workspace.workspace import Workspace

_MAX_OUTPUT_CHARS = 6000


@dataclass(slots=True)
class WorktreeTrial:
    """Tries a command in a throwaway worktree of the checkout as it is now."""

    home: Home
    settings: Settings
    command: str
    output: str = ""
    """What the last command printed."""
    findings: list[Finding] = field(default_factory=list)

    def run(self, project: Path) -> None:
        workspaces = Workspaces(self.home)
        needs = anyio.run(worktree_needs, self.settings, Policy(self.settings))
        name = workspaces.new_throwaway_of_checkout(project)
        try:
            opened = workspaces.open(name, project, "worktree", (), self.settings, needs)
            for note in opened.notes:
                self._warn(note)
            anyio.run(self._run_in, opened.workspace)
        finally:
            workspaces.drop_throwaway(name)

    async def _run_in(self, workspace: Workspace) -> None:
        if why := workspace.misdirection(self.command):
            self.findings.append(("fault", f"The command cannot be used: {why}"))
            return
        callbacks = ShellCallbacks(denied=lambda host, denial: self._warn(f"{host}: {denial}"), warn=self._warn)
        shell = await open_shell(self.home, self.settings, workspace, None, writable=True, callbacks=callbacks)
        if isinstance(shell, NoShell):
            self.findings.append(("fault", f"{shell.reason} {shell.remedy}"))
            return
        async with aclosing(shell):
            setup = self.settings.worktree_setup
            if not setup or await self._passes(shell, "`worktree_setup`", setup, network=True):
                await self._passes(shell, "The command", self.command, network=False)

    async def _passes(self, shell: Shell, what: str, command: str, *, network: bool) -> bool:
        began = time.monotonic()
        timeout = self.settings.timeout_seconds
        done = await shell.run(command, timeout=timeout, max_chars=_MAX_OUTPUT_CHARS, network=network)
        self.output = done.output
        where = f"in a worktree (sandbox: {shell.sandbox}) after {time.monotonic() - began:.1f} s."
        if done.exit_code == 0:
            self.findings.append(("ok", f"{what} passed {where}"))
        else:
            outcome = "was stopped" if done.exit_code is None else f"exited with {done.exit_code}"
            self.findings.append(("fault", f"{what} {outcome} {where} {shell.explain(done.output) or ''}".strip()))
        return done.exit_code == 0

    def _warn(self, text: str) -> None:
        self.findings.append(("warning", text))
