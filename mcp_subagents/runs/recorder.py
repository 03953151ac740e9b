"""The only writer of a live task's record and log."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import anyio

from mcp_subagents.engines.base import ModelInfo
from mcp_subagents.engines.report import Report
from mcp_subagents.errors import Denied, OverBudget, ProviderError, StoreError
from mcp_subagents.events import Began, Ending, LogEntry, Phase, StopReason, Summarised
from mcp_subagents.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from mcp_subagents.prompts import prompt
from mcp_subagents.runs.budget import Budget
from mcp_subagents.runs.history import History
from mcp_subagents.runs.scheduler import Clock
from mcp_subagents.store.store import Mail, Store
from mcp_subagents.store.task import Command, Denial, Escalation, Question, State, Task, ended_task
from mcp_subagents.text import clip, one_line, scrub
from mcp_subagents.tools.base import Effect, Output

T = TypeVar("T")

_MAX_LISTED = 30
_MAX_EDITED = 500
_MAX_TEXT = 400
_MAX_STEP = 120


class Recorder:
    """Records a running task: appends to its log, and works out its evidence from what passes through.

    The async methods store the record. What the others note is stored with the next step.
    """

    def __init__(self, task: Task, *, store: Store, budget: Budget, clock: Clock) -> None:
        self.task = task
        self.history = History()
        self.turns = 0
        """The model turns of this run."""
        self.changed = anyio.Event()
        """Set, and replaced, whenever the task's state or question changes."""
        self._store = store
        self._budget = budget
        self._clock = clock
        self._earlier_ms = task.evidence.duration_ms
        self._model_is_priced = True
        self._usd_today = 0.0
        self._unstored_usd = 0.0
        self._escalation: Escalation | None = None
        self._running_commands: dict[str, Command] = {}
        self._planned_changes: dict[str, str] = {}

    # The log

    @property
    def report(self) -> Report:
        return self.history.report

    async def read_log(self) -> list[LogEntry]:
        """The whole log. `history` is brought up to date with it."""
        has_copied_log = self.task.forked_from or self.task.winner
        is_new = self.task.runs == 1 and not has_copied_log and self.history.opening is None
        entries = [] if is_new else await self._store.log(self.task.id)
        self.history = History(entries)
        return entries

    async def add(self, *entries: LogEntry, read: Sequence[Mail] = ()) -> None:
        """Stores the entries and the record, and deletes the mail that they deliver, all or nothing."""
        for entry in entries:
            self.history.add(entry)
            self._note_progress(entry)
            if isinstance(entry, AssistantMessage | Summarised):
                self.charge(entry.usage, entry.cost_usd)
        self._note_duration()
        usd = self._unstored_usd
        self._unstored_usd = 0.0
        await self._store.append(self.task, entries, read, usd)

    async def take_messages(self) -> UserMessage | None:
        mail = await self._store.mail(self.task.id)
        if not mail:
            return None
        text = mail_text(mail)
        if self.report.is_cut:
            text += f"\n\n{prompt('was_cut')}"
        message = UserMessage(text, kept=text)
        await self.add(message, read=mail)
        return message

    # The model and its cost

    def use_model(self, model: ModelInfo) -> None:
        if model.pricing == "unknown":
            remedy = f'Give its price under [prices."{model.name}"] in config.toml'
            if self._budget.cost_limit_set:
                raise ProviderError(
                    f"You set a cost limit, but {model.name} has no known price. {remedy}, or remove the limit."
                )
            self.warn(f"{model.name} has no known price, so cost limits do not apply to it. {remedy}.")
        if model.pricing in ("unknown", "plan"):
            self.task.evidence.cost_usd = None
        self._model_is_priced = model.pricing == "priced"
        self.task.evidence.model = model.name

    def escalate(self, model: ModelInfo, cause: StopReason) -> None:
        """The task stays with that model, also when it is continued."""
        earlier = self.task.evidence.model or ""
        self.use_model(model)
        self.task.model = model.name
        self._escalation = Escalation(earlier, model.name, cause)
        _append_capped(self.task.evidence.escalations, self._escalation)

    async def over_budget(self) -> str | None:
        self._usd_today = await self._store.spent_today() if self._model_is_priced else 0.0
        return self._budget.exhausted(self._usd_today, free=not self._model_is_priced)

    def check_budget(self, usage: Usage, usd: float | None) -> None:
        reason = self._budget.exhausted(
            self._usd_today + self._unstored_usd,
            free=not self._model_is_priced,
            more_tokens=usage.input_tokens + usage.output_tokens,
            more_usd=usd or 0,
        )
        if reason:
            raise OverBudget(reason)

    def charge(self, usage: Usage, usd: float | None) -> None:
        evidence = self.task.evidence
        evidence.input_tokens += usage.input_tokens
        evidence.cached_tokens += usage.cache_read_tokens
        evidence.output_tokens += usage.output_tokens
        evidence.cost_usd = _sum(evidence.cost_usd, usd)
        if self._escalation:
            self._escalation.cost_usd = _sum(self._escalation.cost_usd, usd)
        self._budget.spend(usage, usd)
        self._unstored_usd += usd or 0

    # The task's state

    async def enter(self, phase: Phase) -> None:
        """Moves to another phase of the same state."""
        self.task.phase = phase
        await self.add()

    async def set_running(self, phase: Phase) -> None:
        await self._change_state("running", phase, None)

    async def set_waiting(self, question: Question) -> None:
        await self._change_state("waiting", Phase.WAITING_FOR_ANSWER, question)

    async def end(self, ending: Ending, *, unless_unread: bool = False) -> None:
        """The task stays live if `unless_unread` and a message is waiting."""
        if self._unstored_usd:
            await self.add()
        self._note_duration()
        ended = ended_task(self.task, ending)
        if await self._store.end(ended, unless_unread=unless_unread):
            self.task = ended
            self._announce()

    def end_in_memory(self, ending: Ending) -> None:
        """Lets this process's callers have a result that the store could not take."""
        self.task = ended_task(self.task, ending)
        self._announce()

    # Tool calls

    async def began(self, call: ToolCall, effects: Sequence[Effect], *, lasting: bool) -> None:
        evidence = self.task.evidence
        subject = scrub(effects[0].subject) if effects else ""
        self.task.step = one_line(f"{call.name} {subject.strip('*')}", _MAX_STEP)
        for effect in effects:
            if effect.key == "bash":
                command = Command(clip(subject, _MAX_TEXT))
                self._running_commands[call.id] = command
                _append_capped(evidence.commands, command)
                evidence.command_count += 1
            elif effect.key == "edit" and effect.path:
                self._planned_changes[effect.subject] = "modified" if effect.path.exists() else "added"
        if lasting:
            await self.add(Began(call.id))

    def finished(self, call: ToolCall, effects: Sequence[Effect], output: Output) -> None:
        command = self._running_commands.pop(call.id, None)
        if command and output.command:
            command.exit = output.command[1]
        edited = self.task.evidence.edited
        for effect in effects:
            change = self._planned_changes.pop(effect.subject, None) if effect.key == "edit" else None
            if change and self.task.is_child and not output.is_error and len(edited) < _MAX_EDITED:
                name = scrub(effect.subject)
                edited.setdefault(name, change)
                if effect.path and not effect.path.exists() and edited.pop(name) != "added":
                    edited[name] = "deleted"

    def denied(self, tool: str, subject: str, denial: Denied) -> None:
        entry = Denial(one_line(tool, 80), scrub(subject), clip(scrub(str(denial)), _MAX_TEXT), denial.remedy)
        _append_capped(self.task.evidence.denials, entry)
        self.task.evidence.denial_count += 1

    # Other evidence

    async def verify_began(self, text: str) -> None:
        _append_capped(self.task.evidence.verifies, Command(clip(text, _MAX_TEXT), run=self.task.runs))
        self.task.evidence.verify_count += 1
        await self.enter(Phase.VERIFYING)

    def verify_finished(self, exit_code: int | None) -> None:
        self.task.evidence.verifies[-1].exit = exit_code

    def note_base_exit(self, exit_code: int | None) -> None:
        self.task.evidence.verifies[-1].base_exit = exit_code

    def note_left_unchanged(self, left_unchanged: bool) -> None:
        self.task.left_unchanged = left_unchanged

    async def children_began(self, count: int) -> None:
        self.task.evidence.children += count
        await self.add()

    async def adopt(self, winner: Task, warnings: Sequence[str]) -> None:
        """Takes over an attempt's log, report, model and checks. What it spent stays on its own record."""
        task = self.task
        task.winner = winner.id
        task.report = winner.report
        task.model = winner.evidence.model
        task.evidence.sandbox = winner.evidence.sandbox
        checks = [each for each in winner.evidence.verifies if each.run == winner.runs]
        task.evidence.verifies = [replace(each, run=task.runs) for each in checks]
        task.evidence.verify_count = len(checks)
        for warning in warnings:
            self.warn(warning)
        try:
            await self._store.take_log_of_winner(task)
        except StoreError:
            task.winner = None
            raise

    def note_question(self) -> None:
        self.task.evidence.questions += 1

    def note_node(self, name: str) -> None:
        if name not in self.task.evidence.nodes:
            _append_capped(self.task.evidence.nodes, name)

    def note_sandbox(self, name: str) -> None:
        self.task.evidence.sandbox = name

    def warn(self, text: str) -> None:
        warning = clip(scrub(text), _MAX_TEXT)
        if warning not in self.task.evidence.warnings:
            _append_capped(self.task.evidence.warnings, warning)

    def _note_progress(self, entry: LogEntry) -> None:
        task = self.task
        match entry:
            case UserMessage():
                task.phase = Phase.THINKING
            case ToolResult():
                task.evidence.tool_calls += 1
                task.evidence.failed_tool_calls += int(entry.is_error)
                if not self.history.open_calls:
                    task.phase = Phase.THINKING
            case AssistantMessage():
                self.turns += 1
                task.evidence.turns += 1
                task.evidence.model = entry.model
                if self._escalation:
                    self._escalation.turns += 1
                report = self.report.text
                if report.strip():
                    task.report = report
                if self.history.open_calls:
                    task.phase = Phase.USING_TOOLS
                    task.step = one_line(", ".join(call.name for call in entry.tool_calls), _MAX_STEP)

    def _note_duration(self) -> None:
        self.task.evidence.duration_ms = self._earlier_ms + round(self._clock.seconds * 1000)

    async def _change_state(self, state: State, phase: Phase, question: Question | None) -> None:
        is_change = state != self.task.state or question != self.task.question
        self.task.state = state
        self.task.question = question
        await self.enter(phase)
        if is_change:
            self._announce()

    def _announce(self) -> None:
        self.changed.set()
        self.changed = anyio.Event()


def mail_text(mail: Sequence[Mail]) -> str:
    """The requester's briefs and messages, as the agent reads them."""
    return "\n\n".join(each.text if each.kind == "brief" else prompt("steering", message=each.text) for each in mail)


def _sum(usd: float | None, more: float | None) -> float | None:
    return None if usd is None or more is None else usd + more


def _append_capped(items: list[T], item: T) -> None:
    items.append(item)
    del items[:-_MAX_LISTED]
