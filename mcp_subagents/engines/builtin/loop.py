"""The loop: ask the model, run its calls, and go on until it reports or a limit is reached."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

from mcp_subagents.engines.base import Job
from mcp_subagents.engines.builtin.conversation import Conversation
from mcp_subagents.engines.builtin.nudges import Nudge, find_nudge, find_printed_call
from mcp_subagents.engines.builtin.repetition import Repetition
from mcp_subagents.events import CUT_OFF, Ending
from mcp_subagents.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from mcp_subagents.prompts import prompt
from mcp_subagents.tools.toolbox import result_chars

_MAX_CONTINUATIONS = 3

_LOOP = Ending("loop", "The model kept repeating the same call after a warning.")
_REFUSAL = Ending("refusal", "The model or its provider refused to go on. Reword the brief, or try another model.")


@dataclass(slots=True)
class _Slips:
    """What has gone wrong since the model was last given a message."""

    cuts: int = 0
    nudges: Counter[str] = field(default_factory=Counter)
    repetition: Repetition = field(default_factory=Repetition)


class Loop:
    """The built-in engine's session."""

    def __init__(self, job: Job, conversation: Conversation) -> None:
        self._job = job
        self._recorder = job.recorder
        self._conversation = conversation
        self._slips = _Slips()

    async def run(self, message: UserMessage) -> Ending:
        self._hear(message)
        while self._turns_left > 0:
            if spent := await self._recorder.over_budget():
                return Ending("budget", spent)
            if steering := await self._recorder.take_messages():
                self._hear(steering)
            if ending := await self._take_turn():
                return ending
        return Ending("max_turns", f"The run reached its limit of {self._job.max_turns} turns (`max_turns`).")

    @property
    def _turns_left(self) -> int:
        return self._job.max_turns - self._recorder.turns

    def _hear(self, message: UserMessage) -> None:
        self._conversation.view.add(message)
        self._slips = _Slips()

    async def _tell(self, text: str) -> None:
        await self._conversation.add(UserMessage(text))

    async def _take_turn(self) -> Ending | None:
        """None if the loop goes on."""
        must_report = self._turns_left == 1 and bool(self._job.tools.specs)
        if must_report:
            await self._tell(prompt("last_turn"))
        report_before = self._recorder.report.last_message
        turn = await self._conversation.next_turn()
        if turn.stop == "refusal":
            return _REFUSAL
        if turn.stop in ("length", "overflow"):
            return await self._ask_for_the_rest(turn)
        if must_report:
            return None  # A report that had to be asked for shows that time ran out, not that the work is done.
        if turn.tool_calls:
            return await self._act(turn.tool_calls)
        if turn.stop == "pause":
            return None
        if self._slips.cuts and self._recorder.report.last_message == report_before:
            return CUT_OFF
        return await self._stop_or_nudge()

    async def _stop_or_nudge(self) -> Ending | None:
        nudge = find_nudge(self._recorder.report.last_message, self._job.tools, self._conversation.view.messages)
        if await self._nudge(nudge):
            return None
        if nudge and nudge.warning:
            self._recorder.warn(nudge.warning)
        return Ending("done")

    async def _nudge(self, nudge: Nudge | None) -> bool:
        """Whether the model was told."""
        if not nudge or self._slips.nudges[nudge.kind] >= nudge.limit or self._turns_left == 0:
            return False
        self._slips.nudges[nudge.kind] += 1
        await self._tell(nudge.message)
        return True

    async def _ask_for_the_rest(self, turn: AssistantMessage) -> Ending | None:
        self._slips.cuts += 1
        if self._slips.cuts > _MAX_CONTINUATIONS or self._turns_left == 0:
            return CUT_OFF
        if turn.tool_calls:
            results = [ToolResult(call.id, call.name, prompt("cut_call"), is_error=True) for call in turn.tool_calls]
            await self._conversation.add(*results)
            return None
        # A model that prints a call goes on to invent its result, and must not be asked for more of that.
        printed = find_printed_call(
            self._recorder.report.last_message, self._job.tools, self._conversation.view.messages
        )
        if await self._nudge(printed):
            self._slips.cuts = 0
        else:
            await self._tell(prompt("cut_off"))
        return None

    async def _act(self, calls: Sequence[ToolCall]) -> Ending | None:
        self._slips.cuts = 0
        self._slips.nudges.clear()
        verdict = self._slips.repetition.observe(await self._run_calls(calls))
        if verdict == "warn":
            await self._tell(prompt("repeating"))
        return _LOOP if verdict == "stop" else None

    async def _run_calls(self, calls: Sequence[ToolCall]) -> list[tuple[ToolCall, ToolResult]]:
        """Starts them all at once. The toolbox makes each wait for the earlier ones that it conflicts with."""
        max_chars = result_chars(self._conversation.window, len(calls))
        answered = []

        async def run(call: ToolCall) -> None:
            result = await self._job.tools.call(call, max_chars)
            self._conversation.view.add(result)
            answered.append((call, result))

        if len(calls) == 1:
            await run(calls[0])
            return answered
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(run, call)
        return answered
