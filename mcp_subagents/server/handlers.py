"""Serves `tools/call`. A task never runs inside its request: a call starts it, then waits."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import anyio
from mcp_types import CallToolRequestParams, CallToolResult, InputRequiredResult, TextContent

from mcp_subagents.errors import RequestError, SettingsError, StoreError, SubagentsError, WorkspaceError
from mcp_subagents.messages import Json
from mcp_subagents.process.nesting import refuse_nested
from mcp_subagents.render import xml
from mcp_subagents.render.several import Several
from mcp_subagents.render.view import TaskView
from mcp_subagents.requests import Apply, Caller, Discard, Filter, TaskRequest
from mcp_subagents.server.arguments import checked
from mcp_subagents.server.callers import Callers
from mcp_subagents.server.client import Client, Context
from mcp_subagents.server.schemas import AGENT_ARGUMENTS, ARGUMENTS, REQUIRED
from mcp_subagents.server.tasks_extension import TasksExtension, with_task_ids
from mcp_subagents.server.waiting import Waiter
from mcp_subagents.tasks.configuration import Configuration
from mcp_subagents.tasks.service import TaskService, never
from mcp_subagents.util.pacing import yield_to_requests

_logger = logging.getLogger(__name__)

_LISTED = 20
_MAX_LISTED = 100
_MAX_AWAITED = 50
_PLACING_SECONDS = 0.1
_SECONDS_FOR_A_REPLY = 0.01
# With `wait_seconds = 0`, which sends every task to the background, an apply or a diff still needs time to answer.
_LEAST_GIT_SECONDS = 5
_CODES = {SettingsError: "settings", StoreError: "store", WorkspaceError: "workspace"}
_NEED_NO_PROJECT = ("TaskGet", "TaskUpdate")


@dataclass(frozen=True, slots=True)
class _Call:
    arguments: Json
    client: Client
    caller: Caller
    configuration: Configuration
    began: float

    @property
    def deadline(self) -> float:
        limit = self.configuration.settings.wait_seconds
        seconds: float = min(self.arguments.get("wait_seconds", limit), limit)
        return self.began + seconds

    @property
    def git_seconds(self) -> float:
        return max(self.began + self.configuration.settings.wait_seconds - anyio.current_time(), _LEAST_GIT_SECONDS)


@dataclass(frozen=True, slots=True)
class _Reply:
    """A reply that lacks only its notices."""

    render: Callable[[list[TaskView]], str]
    is_error: bool = False


Result = CallToolResult | InputRequiredResult | Json
_Outcome = _Reply | Result


class ToolHandlers:
    """Checks each call's arguments, passes it to the task service, and answers with XML."""

    def __init__(self, service: TaskService, callers: Callers) -> None:
        self._service = service
        self._callers = callers
        self._waiter = Waiter(service)
        self.tasks_extension = TasksExtension(service, self._waiter)
        self._awaited: Counter[str] = Counter()
        self._task_tools: dict[str, Callable[[_Call], Awaitable[_Outcome]]] = {
            "TaskCreate": self._create,
            "TaskList": self._list,
            "TaskGet": self._get,
            "TaskUpdate": self._update,
            "TaskApply": self._apply,
            "AgentSearch": self._search,
        }

    async def handle(self, context: Context, params: CallToolRequestParams) -> Result:
        began = anyio.current_time()
        client = Client(context, params)
        caller = self._callers.remembered(client)
        try:
            refuse_nested(context.meta)
            if params.name not in _NEED_NO_PROJECT and not client.resumption:
                asked = await self._callers.asked(client)
                if isinstance(asked, InputRequiredResult):
                    return asked
                caller = asked
            outcome = await self._dispatch(params, client, caller, began)
            return await self._send(outcome, caller) if isinstance(outcome, _Reply) else outcome
        except Exception as error:
            return await self._send(_failure(error, params.name), caller)

    async def _dispatch(self, params: CallToolRequestParams, client: Client, caller: Caller, began: float) -> _Outcome:
        name = params.name
        if name == "TaskCreate" or name not in self._task_tools:
            await yield_to_requests()
        configuration = self._callers.configuration(caller.projects)
        if name in self._task_tools:
            handler = self._task_tools[name]
            arguments = checked(params.arguments, ARGUMENTS[name], REQUIRED.get(name))
        else:
            handler = self._create
            arguments = checked(params.arguments, AGENT_ARGUMENTS)
            if not client.resumption:
                # A host that ignores changes to the tool list may call an agent that has since been refused.
                definition = configuration.catalog.by_tool(name) or configuration.catalog.find(name)
                arguments["subagent_type"] = definition.name
        return await handler(_Call(with_task_ids(arguments), client, caller, configuration, began))

    async def _create(self, call: _Call) -> _Outcome:
        if resumed := call.client.resumption:
            return await self._in_foreground(resumed.task_id, call)
        arguments = dict(call.arguments)
        background = arguments.pop("run_in_background", None)
        request = TaskRequest(arguments.pop("subagent_type", None), **arguments)
        submitted = await self._service.submit(request, call.caller)
        if background is None:
            background = submitted.prefers_background
        if not background and not request.fork_from:
            return await self._in_foreground(submitted.id, call)
        # Just long enough to learn whether it runs or has to queue.
        with self._awaiting(submitted.id):
            task = await self._service.wait(submitted.id, _PLACING_SECONDS, lambda now: now.state != "queued")
        return await self._result_or_handle(task, call)

    async def _in_foreground(self, task_id: str, call: _Call) -> _Outcome:
        try:
            task = await self._wait(task_id, call)
        except anyio.get_cancelled_exc_class():
            self._service.abandon(task_id)
            raise
        return await self._result_or_handle(task, call) if isinstance(task, TaskView) else task

    async def _get(self, call: _Call) -> _Outcome:
        if "task_ids" in call.arguments:
            return await self._get_first(call)
        if "task_id" not in call.arguments:
            raise RequestError("bad_argument", "`task_id` is required, or `task_ids` to wait for the first of several.")
        task = await self._wait(call.arguments["task_id"], call)
        if not isinstance(task, TaskView):
            return task
        paths = call.arguments.get("paths", ())
        view = call.arguments.get("view", "diff" if paths else "result")
        if view == "result" and "wait_seconds" not in call.arguments:
            return await self._result_or_handle(task, call)
        if view == "result":
            return await self._result(task, call, is_error=task.state == "error")
        limit = call.configuration.settings.max_result_chars
        offset = call.arguments.get("offset", 0)
        if view == "diff":
            page = await self._service.diff_page(task.id, offset, limit, paths, call.git_seconds)
            return _Reply(partial(xml.diff_xml, task, page))
        return _Reply(partial(xml.transcript_xml, task, await self._service.transcript(task.id), limit, offset))

    async def _get_first(self, call: _Call) -> _Outcome:
        arguments = call.arguments
        task_ids = list(dict.fromkeys(filter(None, [arguments.get("task_id"), *arguments["task_ids"]])))
        if not 0 < len(task_ids) <= _MAX_AWAITED:
            raise RequestError("bad_argument", f"`task_ids` takes 1 to {_MAX_AWAITED} ids.")
        if arguments.get("view", "result") != "result" or arguments.get("offset"):
            raise RequestError("bad_argument", "`view` and `offset` are for one task. Name it with `task_id` alone.")
        with self._awaiting(*task_ids):
            tasks = await self._waiter.wait(task_ids, call.deadline, call.client)
        if isinstance(tasks, InputRequiredResult):
            return tasks
        several = Several(tasks, call.configuration.settings.max_result_chars)
        for task in several.shown:
            await self._service.notices.mark_seen(task)
        # Notices wait for the next reply, as this one can be full.
        return CallToolResult(content=[TextContent(type="text", text=several.xml())])

    async def _list(self, call: _Call) -> _Outcome:
        arguments = call.arguments
        wanted = Filter(call.caller.projects, arguments.get("state"), arguments.get("parent_id"))
        limit = min(arguments.get("limit") or _LISTED, _MAX_LISTED)
        page = await self._service.list(wanted, limit, arguments.get("cursor"))
        return _Reply(partial(xml.list_xml, page.tasks, page.has_more))

    async def _update(self, call: _Call) -> _Outcome:
        task_id = call.arguments["task_id"]
        if call.arguments.get("cancel"):
            with self._awaiting(task_id):
                await self._service.cancel(task_id)
                task = await self._service.wait(task_id, call.deadline - anyio.current_time(), never)
        elif message := call.arguments.get("message", "").strip():
            await self._service.send(task_id, message)
            task = await self._service.get(task_id)
        else:
            raise RequestError("bad_argument", "Give a `message`, or `cancel: true`.")
        return await self._result(task, call, is_error=False)

    async def _apply(self, call: _Call) -> _Outcome:
        arguments = {name: value for name, value in call.arguments.items() if value is not False}
        task_id = arguments.pop("task_id")
        is_discard = arguments.pop("discard", False)
        if is_discard and arguments:
            raise RequestError("bad_argument", f"`discard` drops all of the work. Leave out `{min(arguments)}`.")
        task = await self._service.finish(task_id, Discard() if is_discard else Apply(**arguments), call.git_seconds)
        return await self._result(
            task, call, is_error=task.work is not None and task.work.status in ("conflict", "unsaved")
        )

    async def _search(self, call: _Call) -> _Outcome:
        return _Reply(partial(xml.agents_xml, call.configuration.catalog.search(call.arguments["query"])))

    async def _wait(self, task_id: str, call: _Call) -> TaskView | InputRequiredResult:
        # Hundreds of calls that came together must not all be answered in the same instant, which stalls the server.
        sooner = min(len(self._awaited) * _SECONDS_FOR_A_REPLY, (call.deadline - call.began) / 4)
        with self._awaiting(task_id):
            tasks = await self._waiter.wait([task_id], call.deadline - sooner, call.client)
        return tasks if isinstance(tasks, InputRequiredResult) else tasks[0]

    async def _result_or_handle(self, task: TaskView, call: _Call) -> _Outcome:
        handle = await self.tasks_extension.hand_out(task, call.client)
        return handle or await self._result(task, call, is_error=task.state == "error")

    async def _result(self, task: TaskView, call: _Call, *, is_error: bool) -> _Reply:
        await self._service.notices.mark_seen(task)
        limit = call.configuration.settings.max_result_chars
        return _Reply(partial(xml.result_xml, task, limit, call.arguments.get("offset", 0)), is_error)

    async def _send(self, reply: _Reply, caller: Caller) -> CallToolResult:
        """Each notice is given once, in a reply that could be rendered."""
        notices = await self._service.notices.due(caller, self._awaited)
        text = reply.render(notices)
        for task in notices:
            await self._service.notices.mark_seen(task)
        return CallToolResult(content=[TextContent(type="text", text=text)], is_error=reply.is_error)

    @contextmanager
    def _awaiting(self, *task_ids: str) -> Iterator[None]:
        self._awaited.update(task_ids)
        try:
            yield
        finally:
            for task_id in task_ids:
                self._awaited[task_id] -= 1
                if not self._awaited[task_id]:
                    del self._awaited[task_id]


def _failure(error: Exception, tool: str) -> _Reply:
    if isinstance(error, SubagentsError):
        code = error.code if isinstance(error, RequestError) else _CODES.get(type(error), "internal")
        return _Reply(partial(xml.error_xml, code, str(error)), is_error=True)
    _logger.error("The call to %s failed", tool, exc_info=error)
    message = f"{type(error).__name__}: {error}. The server's log has the details."
    return _Reply(partial(xml.error_xml, "internal", message), is_error=True)
