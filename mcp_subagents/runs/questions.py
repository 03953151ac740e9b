"""Questions for a person. One is open at a time in a task tree, and shows on the asker and all its ancestors."""

import secrets
from dataclasses import dataclass, field
from typing import Literal

import anyio

from mcp_subagents.errors import ToolError
from mcp_subagents.events import Phase
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.runs.scheduler import SlotHolder
from mcp_subagents.store.task import Answer, Question
from mcp_subagents.text import scrub
from mcp_subagents.tools.ask import MAX_QUESTIONS
from mcp_subagents.tools.toolbox import Approval, Approved, Refused

_MAX_REQUEST_BYTES = 6000


@dataclass(slots=True)
class _OpenQuestion:
    id: str
    answer: Answer | None = None
    answered: anyio.Event = field(default_factory=anyio.Event)


class Questions:
    """Asks a person on a run's behalf, and releases the run's slot while it waits, which also stops its clock."""

    def __init__(self, spec: RunSpec, *, recorder: Recorder, slot: SlotHolder, parent: "Questions | None") -> None:
        self._spec = spec
        self._recorder = recorder
        self._slot = slot
        self._lineage: tuple[Recorder, ...] = (recorder, *parent._lineage) if parent else (recorder,)
        # Only the top-level run's lock and open question are used.
        self._top: Questions = parent._top if parent else self
        self._one_at_a_time = anyio.Lock()
        self._open: _OpenQuestion | None = None

    async def approve(self, request: str) -> Approval:
        """Asks whether something that the rules do not allow outright may be done."""
        if self._spec.rights.definition.never_ask:
            return Refused("This agent's permission mode refuses whatever would need approval.")
        if not self._spec.can_ask:
            return Refused("It needs a person's approval, and this host has no way to ask for it.")
        if len(request.encode(errors="replace")) > _MAX_REQUEST_BYTES:
            return Refused("It needs a person's approval, and is too long to show them. Split it up.")
        answer = await self._wait_for_answer("permission", request)
        await self._slot.reacquire()
        if answer is None:
            return Refused(f"Nobody approved it within {self._wait_seconds:g} s (`ask_timeout_seconds`).")
        if not answer.approved:
            return Refused(f"It was put to a person, who did not approve it. {answer.text}".strip())
        return Approved()

    async def ask(self, text: str) -> str:
        """Asks the agent's own question. The toolbox takes the slot again, once the answer is in the log."""
        if self._recorder.task.evidence.questions >= MAX_QUESTIONS:
            raise ToolError(f"You have asked your {MAX_QUESTIONS} questions. Go on, and report what you assumed.")
        self._recorder.note_question()
        answer = await self._wait_for_answer("question", text)
        if answer is None or not answer.text:
            why = "The question was declined" if answer else f"No answer came in {self._wait_seconds:g} s"
            raise ToolError(f"{why}. Go on, and report what you assumed.")
        return answer.text

    def deliver(self, answer: Answer) -> bool:
        """False if its question is not the one that is open in this tree."""
        question = self._top._open
        if question is None or question.id != answer.question_id or question.answer:
            return False
        question.answer = answer
        question.answered.set()
        return True

    @property
    def _wait_seconds(self) -> float:
        return self._spec.settings.ask_timeout_seconds

    async def _wait_for_answer(self, kind: Literal["permission", "question"], text: str) -> Answer | None:
        # The id is never shown to a host's model, so an answer that carries it came through the host itself.
        question = Question(secrets.token_hex(16), kind, scrub(text), self._spec.task.agent)
        waiting = _OpenQuestion(question.id)
        with self._slot.released():
            async with self._top._one_at_a_time:
                self._top._open = waiting
                try:
                    for recorder in self._lineage:
                        await recorder.set_waiting(question)
                    with anyio.move_on_after(self._wait_seconds):
                        await waiting.answered.wait()
                finally:
                    self._top._open = None
                    with anyio.CancelScope(shield=True):
                        for recorder in self._lineage:
                            await recorder.set_running(Phase.USING_TOOLS)
        return waiting.answer
