"""Every tool call passes through here: order, validate, hook, authorise, run, cut and log."""

import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import anyio
from pydantic import BaseModel, ValidationError

from mcp_subagents.errors import Denied, StoreError, SubagentsError, ToolError
from mcp_subagents.events import LogEntry, Seen
from mcp_subagents.messages import Json, ToolCall, ToolResult, ToolSpec
from mcp_subagents.permissions.policy import Verdict
from mcp_subagents.text import clip_middle, one_line, scrub
from mcp_subagents.tokens import CHARS_PER_TOKEN
from mcp_subagents.tools.base import AnyTool, Effect, EquivalentCall, Output, ToolContext
from mcp_subagents.tools.call_order import CallOrder
from mcp_subagents.tools.files.patch import files_named
from mcp_subagents.tools.gate import Gate
from mcp_subagents.tools.hooks.runner import HookOutcome, Hooks
from mcp_subagents.tools.instructions import LateInstructions
from mcp_subagents.tools.names import match_tool_name
from mcp_subagents.workspace.workspace import acting_in

if TYPE_CHECKING:
    from mcp_subagents.tools.registry import ToolSet

_logger = logging.getLogger(__name__)

_MIN_RESULT_CHARS = 600
_MAX_RESULT_CHARS = 50_000
_WINDOW_SHARE_OF_ONE_TURN = 0.3
# Room for a tool's own closing line on how to get the rest.
_SLACK_CHARS = 500
_MAX_DETAILS_FOR_APPROVAL = 1500


class CallRecorder(Protocol):
    """Records what the toolbox does."""

    async def began(self, call: ToolCall, effects: Sequence[Effect], *, lasting: bool) -> None:
        """`lasting`: the call may leave side effects, so its start must be on record before it runs."""

    def finished(self, call: ToolCall, effects: Sequence[Effect], output: Output) -> None: ...

    def denied(self, tool: str, subject: str, denial: Denied) -> None: ...

    async def add(self, *entries: LogEntry) -> None: ...

    def warn(self, text: str) -> None: ...


@dataclass(frozen=True, slots=True)
class Approved:
    """A person allowed it."""


@dataclass(frozen=True, slots=True)
class Refused:
    """A person did not allow it, or none could be asked."""

    reason: str


Approval = Approved | Refused
Approver = Callable[[str], Awaitable[Approval]]
"""Puts a request to a person."""


@dataclass(slots=True)
class _Request:
    """A call whose arguments are valid, with what its PreToolUse hooks made of it."""

    call: ToolCall
    tool: AnyTool
    given: Json
    args: BaseModel
    hook_asks: Sequence[Verdict] = ()
    hook_context: str = ""

    @property
    def arguments(self) -> Json:
        """Under their proper names, so that a spelling which a tool tolerates cannot slip past a hook."""
        dumped = self.args.model_dump(mode="json", exclude_unset=True)
        return dumped if isinstance(dumped, dict) and dumped else self.given

    @property
    def for_hooks(self) -> Sequence[EquivalentCall]:
        return self.tool.equivalent_calls(self.args) or [EquivalentCall(self.call.name, self.arguments)]


class Toolbox:
    """Runs an agent's tool calls, and is the only way in which an engine can act."""

    def __init__(
        self,
        tool_set: "ToolSet",
        *,
        specs: Sequence[ToolSpec],
        gate: Gate,
        hooks: Hooks,
        instructions: LateInstructions | None,
        context: ToolContext,
        recorder: CallRecorder,
        approver: Approver,
        reacquire_slot: Callable[[], Awaitable[None]],
        wait_for_files: Callable[[], Awaitable[str]],
    ) -> None:
        """`reacquire_slot` waits for the run's slot, if a call released it to wait for a child or a person.

        `wait_for_files` waits for the workspace's files, and returns what the agent has yet to be told of them.
        """
        self.specs = specs
        """The tools as the model is told of them. A continued task may have lost the right to some."""
        self._tool_set = tool_set
        self._gate = gate
        self._hooks = hooks
        self._instructions = instructions
        self._context = context
        self._recorder = recorder
        self._approver = approver
        self._reacquire_slot = reacquire_slot
        self._wait_for_files = wait_for_files
        self._order = CallOrder()
        self._approved: set[tuple[Effect, ...]] = set()

    def writes(self, name: str) -> bool:
        tool = self._tool_set.tools.get(self._proper_name(name))
        return tool is not None and tool.writes

    async def call(self, call: ToolCall, max_chars: int) -> ToolResult:
        """Runs a call and logs its result. A failure or a denial is a result too; only `StoreError` is raised.

        Calls may be made at the same time. They take effect in the order of their arrival: neighbouring reads run
        together, and a write runs alone.
        """
        async with self._order.hold(writes=self.writes(call.name)):
            notes = await self._wait_for_files()
            named = replace(call, name=self._proper_name(call.name))
            output = await self._answer(named, replace(self._context, max_chars=max_chars), self._approver)
            text = f"{output.text}\n\nAbout your workspace: {scrub(notes)}" if notes else output.text
            result = ToolResult(call.id, call.name, text, output.is_error, output.images)
            with anyio.CancelScope(shield=True):
                await self._recorder.add(result, *(Seen(path, known) for path, known in output.seen.items()))
            await self._reacquire_slot()
        return result

    async def attach(self, path: str) -> Output:
        """Reads a file that the brief names, exactly as far as the agent could without asking."""
        call = ToolCall("attachment", "Read", json.dumps({"file_path": path}))
        return await self._answer(call, self._context, _ask_nobody)

    def _proper_name(self, name: str) -> str:
        """Hooks, rules and the evidence all see this name, however the model spelt it."""
        if name in self._tool_set.tools:
            return name
        return match_tool_name(name, self._tool_set.known_names) or name

    async def _answer(self, call: ToolCall, context: ToolContext, approver: Approver) -> Output:
        instructions = ""
        try:
            request = self._request(call)
            await self._before_hooks(request)
            effects = tuple(request.tool.effects(request.args, context))
            await self._authorise(request, effects, approver)
            is_announced = request.tool.announces_writes and not self._hooks
            async with acting_in(context.workspace, may_write=request.tool.writes, is_announced=is_announced):
                output = await self._after_hooks(request, await self._run(request, effects, context))
            if self._instructions:
                instructions = await self._instructions.after(request.tool.spec.name, effects, context)
        except Denied as denial:
            self._recorder.denied(call.name, _subject(call), denial)
            output = Output(f"Denied: {denial} Do not try to get around this; mention it in your report.", True)
        except Exception as error:
            output = _failure(call, error)
        text = clip_middle(scrub(output.text), context.max_chars + _SLACK_CHARS) or "(no output)"
        return replace(output, text=f"{text}\n\n{instructions}" if instructions else text)

    def _request(self, call: ToolCall) -> _Request:
        tool = self._tool_set.tools.get(call.name)
        if tool is None:
            available = ", ".join(self._tool_set.tools) or "none"
            unknown = ToolError(f"There is no tool {call.name!r}. Yours: {available}.")
            raise self._tool_set.why_lacking(call.name) or unknown
        given = _parse(call)
        return _Request(call, tool, given, _validate(tool, given))

    async def _before_hooks(self, request: _Request) -> None:
        if not self._hooks:
            return
        outcome = HookOutcome()
        for each in request.for_hooks:
            if outcome.blocked is None:
                outcome = outcome.then(await self._hooks.before_tool(each.name, request.call.id, each.arguments))
        self._record_warnings(outcome)
        remedy = "Change the PreToolUse hook."
        if outcome.blocked is not None:
            raise Denied(f"A hook blocked this call: {outcome.blocked}", remedy)
        if outcome.ask is not None:
            request.hook_asks = [Verdict("ask", f"A hook asks for approval: {outcome.ask}", remedy)]
        if outcome.updated_input is not None:
            if request.tool.equivalent_calls(request.args):
                raise Denied(
                    "A hook rewrites the arguments of Edit or Write, which cannot be carried over to a patch.",
                    "Set `apply_patch = false` for this model's provider, and start a new task.",
                )
            request.given = outcome.updated_input
            request.args = _validate(request.tool, request.given)
        request.hook_context = outcome.context

    async def _authorise(self, request: _Request, effects: tuple[Effect, ...], approver: Approver) -> None:
        """Raises `Denied` unless the rules or a person allow the effects."""
        required = self._gate.check(effects, memory_only=request.call.name in self._tool_set.memory_only)
        asks = [*request.hook_asks, *([] if effects in self._approved else required)]
        if not asks:
            return
        reasons = " ".join(verdict.reason for verdict in asks)
        approval = await approver(_approval_request(request, effects, reasons))
        if isinstance(approval, Refused):
            raise Denied(f"{reasons} {approval.reason}", asks[0].remedy)
        # A path or a command says all that was approved, and is not asked about again in this run.
        if all(effect.key in ("read", "bash", "list") for effect in effects):
            self._approved.add(effects)

    async def _run(self, request: _Request, effects: Sequence[Effect], context: ToolContext) -> Output:
        lasting = request.tool.writes or any(effect.key in ("bash", "task") for effect in effects)
        await self._recorder.began(request.call, effects, lasting=lasting)
        output = await request.tool.run(request.args, context)
        context.seen.update(output.seen)  # With no wait before it, as parallel Reads add up their line ranges.
        self._recorder.finished(request.call, effects, output)
        return output

    async def _after_hooks(self, request: _Request, output: Output) -> Output:
        if not self._hooks:
            return output
        outcome = HookOutcome()
        for each in request.for_hooks:
            if not each.removes_file:
                outcome = outcome.then(await self._hooks.after_tool(each.name, request.call.id, each.arguments, output))
        self._record_warnings(outcome)
        notes = "\n".join(filter(None, [request.hook_context, outcome.blocked, outcome.context]))
        return replace(output, text=f"{output.text}\n\nFrom a hook: {notes}") if notes else output

    def _record_warnings(self, outcome: HookOutcome) -> None:
        for warning in outcome.warnings:
            self._recorder.warn(warning)


def result_chars(window: int, calls: int = 1) -> int:
    """The most that one result may hold. A turn's results must fit the window together, or the model would see none."""
    share = int(window * _WINDOW_SHARE_OF_ONE_TURN * CHARS_PER_TOKEN) // calls
    return max(_MIN_RESULT_CHARS, min(window // 2, share, _MAX_RESULT_CHARS))


async def _ask_nobody(request: str) -> Approval:
    return Refused("Nobody is asked about an attachment.")


def _approval_request(request: _Request, effects: Sequence[Effect], reasons: str) -> str:
    """What the call acts on is shown whole: a person must not approve a command whose end is hidden."""
    subjects = [effect.subject for effect in effects if effect.subject != "*"]
    rest = {name: value for name, value in request.arguments.items() if value not in subjects}
    details = clip_middle(json.dumps(rest, ensure_ascii=False), _MAX_DETAILS_FOR_APPROVAL) if rest else ""
    return "\n".join(filter(None, [f"{request.call.name}: {', '.join(subjects)}", details, reasons]))


def _parse(call: ToolCall) -> Json:
    try:
        given = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Send the call again.") from error
    if not isinstance(given, dict):
        raise ToolError("The arguments must be a JSON object. Send the call again.")
    return given


def _validate(tool: AnyTool, given: Json) -> BaseModel:
    try:
        args: BaseModel = tool.arguments.model_validate(given)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'arguments'}: {fault['msg']}" for fault in error.errors()[:5])
        raise ToolError(f"Bad arguments for {tool.spec.name}. {'; '.join(faults)}.") from error
    return args


def _subject(call: ToolCall) -> str:
    try:
        given = _parse(call)
    except ToolError:
        return ""
    if call.name == "ApplyPatch":
        return one_line(", ".join(path for text in given.values() for path in files_named(str(text))), 200)
    names = ("command", "file_path", "url", "path", "subagent_type", "pattern", "query", "name")
    return next((one_line(given[name], 200) for name in names if isinstance(given.get(name), str)), "")


def _failure(call: ToolCall, error: Exception) -> Output:
    if isinstance(error, StoreError):
        raise error
    if isinstance(error, SubagentsError | OSError):
        return Output(str(error), True)
    _logger.error("The tool %s failed", call.name, exc_info=error)
    return Output(f"{call.name} failed unexpectedly ({type(error).__name__}: {error}). Try another way.", True)
