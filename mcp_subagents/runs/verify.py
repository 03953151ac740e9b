"""The check that runs a task's `verify` command."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.events import Ending
from mcp_subagents.process.launcher import Finished
from mcp_subagents.prompts import prompt
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.checks import Failed, Objection, Outcome, Passed, Stuck, gave_up
from mcp_subagents.runs.pipelines import with_strict_pipelines
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.verify_at import verify_at
from mcp_subagents.runs.workspace import RunWorkspace
from mcp_subagents.sandbox.base import NoShell, Shell
from mcp_subagents.text import clip_middle
from mcp_subagents.tools.toolbox import Approval, Approved
from mcp_subagents.workspace.workspace import acting_in

_MAX_REPAIRS = 2
_MAX_FINAL_OUTPUT = 1000
_MAX_BASE_OUTPUT = 1000


@dataclass(slots=True, kw_only=True)
class Verify:
    """Runs `verify` on the work and, the first time that it fails, on the files that the task started from."""

    command: str
    get_shell: Callable[[], Awaitable[Shell | NoShell]]
    """It may have to ask a person, so it is called once, when there is something to verify."""
    spec: RunSpec
    services: Services
    workspace: RunWorkspace
    recorder: Recorder
    max_chars: int
    _shell: Shell | NoShell | None = None
    _on_base: Finished | NoShell | None = None

    async def __call__(self, report: str, objections: int) -> Outcome:
        shell = self._shell or await self.get_shell()
        self._shell = shell
        if isinstance(shell, NoShell):
            return Failed(Ending("verify_failed", f"`verify` could not be run. {shell.reason} {shell.remedy}"))
        finished = await self._run(shell)
        if finished.exit_code == 0:
            return Passed()

        if hint := shell.explain(finished.output):
            self.recorder.warn(f"`verify` failed. {hint}")
        comparison = await self._compare_with_base(finished)
        if ending := gave_up(report):
            return Failed(ending)
        outcome = "was killed" if finished.exit_code is None else f"exited with {finished.exit_code}"
        if objections == _MAX_REPAIRS:
            output = clip_middle(finished.output, _MAX_FINAL_OUTPUT) or "(no output)"
            return Failed(Stuck("verify_failed", f"After {_MAX_REPAIRS} repairs `verify` still {outcome}:\n{output}"))
        failure = prompt("verify_failed", command=self.command, outcome=outcome, output=finished.output.rstrip())
        return Objection(f"{failure}\n\n{comparison}".rstrip())

    async def _run(self, shell: Shell) -> Finished:
        workspace = self.workspace.current
        if workspace.view:
            await anyio.to_thread.run_sync(workspace.view.before_verify)
        await self.recorder.verify_began(self.command)
        command = with_strict_pipelines(self.command, shell.language)
        async with acting_in(workspace):
            timeout = self.spec.settings.timeout_seconds
            finished = await shell.run_repeatable(command, timeout=timeout, max_chars=self.max_chars)
        self.recorder.verify_finished(finished.exit_code)
        return finished

    async def _compare_with_base(self, failed: Finished) -> str:
        """Notes the base's exit code in the evidence, and returns what the agent is told of it."""
        if self.spec.task.isolation is None:
            return ""  # A child starts from its parent's work, which is not kept.
        try:
            if not await self.workspace.has_changes():
                self.recorder.note_base_exit(failed.exit_code)
                return prompt("verify_unchanged")
            self._on_base = self._on_base or await self._run_on_base()
        except WorkspaceError as error:
            self._on_base = NoShell(str(error), "")
        base = self._on_base
        if isinstance(base, NoShell):
            self.recorder.warn(f"`verify` could not be run on the base. {base.reason} {base.remedy}".rstrip())
            return ""
        self.recorder.note_base_exit(base.exit_code)
        if base.exit_code == 0:
            return prompt("verify_base_passed")
        return prompt("verify_base_failed", output=base.output.rstrip() or "(no output)")

    async def _run_on_base(self) -> Finished | NoShell:
        return await verify_at(self.spec, self.services, None, approver=_already_approved, max_chars=_MAX_BASE_OUTPUT)


async def _already_approved(request: str) -> Approval:
    """The same command has just been run on the work."""
    return Approved()
