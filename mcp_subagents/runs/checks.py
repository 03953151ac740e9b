"""What stands between an agent's report and `completed`."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mcp_subagents.engines.base import Session
from mcp_subagents.engines.verdicts import reported_status
from mcp_subagents.events import CUT_OFF, NO_REPORT, Ending
from mcp_subagents.messages import UserMessage
from mcp_subagents.prompts import prompt
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.sandbox.base import Shell
from mcp_subagents.text import scrub
from mcp_subagents.tools.hooks.runner import Hooks
from mcp_subagents.workspace.workspace import Workspace, acting_in

_MAX_HOOK_OBJECTIONS = 8


@dataclass(frozen=True, slots=True)
class Stuck(Ending):
    """An ending that a better model might have avoided."""


@dataclass(frozen=True, slots=True)
class Passed:
    """The check accepts the work."""


@dataclass(frozen=True, slots=True)
class Objection:
    """The agent is sent back to work with this message."""

    text: str


@dataclass(frozen=True, slots=True)
class Failed:
    """The check has given up, and the run ends."""

    ending: Ending


Outcome = Passed | Objection | Failed


class Check(Protocol):
    """Judges the work each time that the agent reports, while its workspace is still open."""

    async def __call__(self, report: str, objections: int) -> Outcome:
        """`objections` is how often this check has objected in this run. Past its own limit it answers `Failed`."""


class Acceptance:
    """Sends the agent back to work until every check passes. It counts objections over a whole run."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._objections: Counter[type[Check]] = Counter()

    async def run_until_accepted(self, session: Session, message: UserMessage, checks: Sequence[Check]) -> Ending:
        while True:
            ending = await session.run(message)
            if ending.reason in ("loop", "max_turns"):
                return Stuck(ending.reason, ending.detail)
            if ending.reason != "done":
                return ending
            verdict = await self._judge(checks)
            if isinstance(verdict, Ending):
                return verdict
            message = verdict

    async def _judge(self, checks: Sequence[Check]) -> UserMessage | Ending:
        """How the run ends, or else the logged message that the agent goes on with."""
        recorder = self._recorder
        report = recorder.report.text
        if recorder.report.is_cut:
            return CUT_OFF
        if not report.strip():
            return Stuck(NO_REPORT.reason, NO_REPORT.detail)
        if unread := await recorder.take_messages():
            return unread
        for check in checks:
            match await check(report, self._objections[type(check)]):
                case Failed(ending):
                    return ending
                case Objection(text):
                    self._objections[type(check)] += 1
                    message = UserMessage(scrub(text))
                    await recorder.add(message)
                    return message
        # Checks take time, and a message that came meanwhile is best answered before anything is closed.
        return await recorder.take_messages() or Ending("done")


@dataclass(frozen=True, slots=True)
class HasFiles:
    """Waits for the workspace's files, since a model that calls no tool can report before they are there."""

    wait: Callable[[], Awaitable[None]]

    async def __call__(self, report: str, objections: int) -> Outcome:
        await self.wait()
        return Passed()


@dataclass(frozen=True, slots=True)
class EndBackground:
    """Ends the agent's background commands, so that the checks after it judge files that no longer change."""

    shell: Shell

    async def __call__(self, report: str, objections: int) -> Outcome:
        await self.shell.stop_background()
        return Passed()


@dataclass(frozen=True, slots=True, kw_only=True)
class StopHooks:
    """Asks the agent's Stop hooks."""

    hooks: Hooks
    workspace: Workspace
    recorder: Recorder

    async def __call__(self, report: str, objections: int) -> Outcome:
        async with acting_in(self.workspace):
            answer = await self.hooks.stop(report, objections > 0)
        for warning in answer.warnings:
            self.recorder.warn(warning)
        if answer.blocked is None:
            return Passed()
        if objections == _MAX_HOOK_OBJECTIONS:
            return Failed(Ending("verify_failed", f"A Stop hook objected {objections + 1} times: {answer.blocked}"))
        return Objection(f"A hook says that the task is not done: {answer.blocked}")


@dataclass(frozen=True, slots=True)
class ReportedStatus:
    """Believes an agent that says that it has not finished."""

    async def __call__(self, report: str, objections: int) -> Outcome:
        ending = gave_up(report)
        return Failed(ending) if ending else Passed()


@dataclass(frozen=True, slots=True)
class LastLine:
    """Asks a reviewer or a judge, once, for the line that states its decision."""

    read: Callable[[str], object]
    form: str

    async def __call__(self, report: str, objections: int) -> Outcome:
        return Passed() if self.read(report) or objections else Objection(prompt("no_verdict", form=self.form))


def gave_up(report: str) -> Ending | None:
    status = reported_status(report)
    if status in (None, "done"):
        return None
    detail = f"The agent itself reported status={status}."
    # The other two need a person, not a better model.
    return Stuck("reported", detail) if status in ("partial", "failed") else Ending("reported", detail)
