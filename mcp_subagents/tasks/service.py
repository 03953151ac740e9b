"""The one way to start, follow and finish tasks. The MCP server, the command line and the Python API all use it."""

import json
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import anyio

from mcp_subagents.errors import RequestError
from mcp_subagents.process.nesting import refuse_nested
from mcp_subagents.render.transcript import transcript
from mcp_subagents.render.view import Question, State, TaskView, progress_line
from mcp_subagents.requests import Caller, Filter, Finish, TaskRequest, checked_paths
from mcp_subagents.runs.admission import MAX_PROMPT_CHARS, Admitted, admit
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.views import listed_view, view_of
from mcp_subagents.settings.options import GlobalOptions
from mcp_subagents.store.handles import Handle as Handle
from mcp_subagents.store.handles import Handles
from mcp_subagents.store.task import Answer, Task
from mcp_subagents.tasks.background import Background
from mcp_subagents.tasks.configuration import Configurations
from mcp_subagents.tasks.detached import DetachedWorker, Detacher
from mcp_subagents.tasks.feed import Feed
from mcp_subagents.tasks.moves import Moves
from mcp_subagents.tasks.notices import Notices
from mcp_subagents.tasks.recovery import Recovery
from mcp_subagents.tasks.watch import Watch
from mcp_subagents.tasks.worker import Worker
from mcp_subagents.workspace.diffs import DiffPage

if TYPE_CHECKING:
    from mcp_subagents.tasks.finishing import Finishing

T = TypeVar("T")

_POLL_SECONDS = 0.1
_PROGRESS_SECONDS = 0.25
_HANDOVER_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Submitted:
    """Names the task that a request started."""

    id: str
    prefers_background: bool
    """Its agent's definition asks not to be waited for."""


@dataclass(frozen=True, slots=True)
class Status:
    """The part of a live task that can be waited for."""

    state: State
    question: Question | None


@dataclass(frozen=True, slots=True)
class Page:
    """A part of a listing, newest first."""

    tasks: list[TaskView]
    has_more: bool


def needs_input(status: Status) -> bool:
    return status.question is not None


def never(status: Status) -> bool:
    """For a wait that only the task's end may stop."""
    return False


class TaskService(anyio.AsyncContextManagerMixin):
    """Starts, follows, steers and finishes tasks, whichever process runs them. It takes and returns plain data.

    Use it in an `async with` block. Leaving the block interrupts the tasks that run in this process, and waits until
    their work is saved.
    """

    def __init__(self, options: GlobalOptions) -> None:
        self.options = options
        self._services = Services(options)
        self._store = self._services.store
        self._background = Background()
        self.configurations = Configurations(self._services)
        self.recovery = Recovery(self._services, self._background)
        self.feed = Feed(self._services, self.recovery)
        self.notices = Notices(self._read, self._services, self.recovery)
        self._worker = Worker(self._services, self.configurations, self._background)
        self._detacher = Detacher(options, self._services)
        self.detached_worker = DetachedWorker(self._services, self.configurations, self._worker)
        self.handles = Handles(self._store.database)
        self.moves = Moves(self._services)

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        services = self._services
        failure = None
        try:
            async with services.connections(), self._background.running():
                try:
                    yield self
                except Exception as error:
                    failure = error  # Raised below, so that it does not arrive wrapped in a group.
                finally:
                    self.close()
        finally:
            services.store.database.close()
            services.owners.close()
        if failure:
            raise failure

    @cached_property
    def _finishing(self) -> "Finishing":
        from mcp_subagents.tasks.finishing import Finishing

        return Finishing(self._services, self.configurations, self._background)

    async def warm_up(self) -> None:
        """Loads what runs a task, so that the first one need not wait for that."""
        await self._worker.load()

    def close(self) -> None:
        """Interrupts the tasks that run in this process, without waiting for them."""
        self._worker.close()
        self._finishing.close()

    async def submit(self, request: TaskRequest, caller: Caller) -> Submitted:
        """Stores a queued task and hands it to a worker. It then runs whatever becomes of the caller."""
        refuse_nested()
        configuration = self.configurations.of(caller.projects)
        earlier = await self._earlier(request)
        admitted = await admit(request, caller, earlier, configuration.catalog, self._services)
        task = admitted.task
        await self.moves.remember(Path(task.project))
        if task.detached:
            room = self._detacher.room_in_queue(configuration.settings)
            hand_over = partial(self._detacher.hand_over, task)
        else:
            room = self._worker.room_in_queue(configuration.settings.max_queued)
            hand_over = partial(self._worker.claim, task.id)
        async with room:
            with anyio.CancelScope(shield=True):
                await self._store_queued(admitted)
                try:
                    if request.fork_from and task.isolation:
                        fork = self._services.workspaces.fork
                        await self._services.git(
                            partial(fork, task.id, request.fork_from, Path(task.project), task.isolation)
                        )
                finally:
                    await hand_over()
        if caller.id is not None:
            self.notices.expect(task, caller.id)
        return Submitted(task.id, admitted.definition.background)

    async def get(self, task_id: str) -> TaskView:
        return await self._view(await self._current(task_id))

    async def ids_beginning(self, prefix: str) -> list[str]:
        """A few of them, if there are many."""
        return await self._store.ids_beginning(prefix)

    async def wait(
        self,
        task_id: str,
        seconds: float = math.inf,
        until: Callable[[Status], bool] = needs_input,
        on_progress: Callable[[str], Awaitable[None]] | None = None,
    ) -> TaskView:
        """Returns the task once it has ended, `until` holds or the time is up."""
        deadline = anyio.current_time() + seconds
        while True:
            task = await self._current(task_id)
            if task.ended or until(Status(task.state, task.question)) or anyio.current_time() >= deadline:
                return await self._view(task)
            run = self._worker.live.get(task_id)
            if run is None:
                changed = anyio.Event()
                pause = _POLL_SECONDS
            else:
                changed = run.changed
                pause = _PROGRESS_SECONDS if on_progress else math.inf
            with anyio.move_on_at(min(deadline, anyio.current_time() + pause)):
                if on_progress:
                    await on_progress(progress_line(task, self._queue_position(task)))
                await changed.wait()

    async def wait_for_first(
        self, task_ids: Sequence[str], seconds: float, on_progress: Callable[[str], Awaitable[None]] | None = None
    ) -> list[TaskView]:
        """Returns all the tasks once one of them has ended or needs input, or the time is up."""
        if len(task_ids) == 1:
            return [await self.wait(task_ids[0], seconds, on_progress=on_progress)]
        deadline = anyio.current_time() + seconds
        while True:
            tasks = [await self._current(task_id) for task_id in task_ids]
            if any(task.ended or task.question for task in tasks) or anyio.current_time() >= deadline:
                return [await self._view(task) for task in tasks]
            if on_progress:
                await on_progress(f"{sum(task.state == 'running' for task in tasks)} of {len(tasks)} running")
            await anyio.sleep_until(min(deadline, anyio.current_time() + _POLL_SECONDS))

    def watch(self, wanted: Filter) -> Watch:
        """Any number of readers can each have their own."""
        return Watch(wanted, self._services, self.recovery)

    async def cancel(self, task_id: str) -> None:
        """Tells a task and its descendants to stop, and does not wait for that."""
        if not self._worker.cancel(task_id):
            await self._store.post(task_id, "cancel")

    def abandon(self, task_id: str) -> None:
        """Stops a task because whoever waited for it has gone. One that is detached, or runs elsewhere, goes on."""
        self._worker.cancel(task_id)

    async def send(self, task_id: str, message: str) -> None:
        """Answers the task's question if it has one, and steers it otherwise. It never grants a permission."""
        if len(message) > MAX_PROMPT_CHARS:
            raise RequestError("bad_argument", f"`message` is over {MAX_PROMPT_CHARS:,} characters. Use a file.")
        task = await self._current(task_id)
        if task.question and task.question.kind == "question":
            delivered = await self.answer(task_id, task.question.id, text=message)
        else:
            delivered = not task.ended and await self._store.post(task_id, "message", message)
        if not delivered:
            raise RequestError(
                "ended", f'Task {task_id} has ended. To continue it, call its agent with task_id="{task_id}".'
            )

    async def answer(self, task_id: str, question_id: str, *, approved: bool = False, text: str = "") -> bool:
        """`approved` settles a permission and `text` a question. False if the task has ended.

        It returns once the task has taken the answer, or after a second.
        """
        posted = await self._store.post(task_id, "answer", json.dumps(asdict(Answer(question_id, approved, text))))
        if task_id in self._worker.live:
            await self._worker.take_signals()
        await self.wait(task_id, _HANDOVER_SECONDS, lambda now: not now.question or now.question.id != question_id)
        return posted

    async def transcript(self, task_id: str) -> str:
        return transcript(await self._store.log(task_id))

    async def diff(self, task_id: str, seconds: float = math.inf, paths: Sequence[str] = ()) -> str:
        """The whole patch, of `paths` if there are any. `diff_page` needs less memory."""
        task = await self._with_own_diff(task_id)
        if not task.isolation:
            return ""
        read = partial(self._services.workspaces.diff, task.id, checked_paths(paths))
        return await self._in_time(partial(self._services.git, read), seconds, "The diff is not ready.")

    async def diff_page(
        self, task_id: str, offset: int, max_chars: int, paths: Sequence[str] = (), seconds: float = math.inf
    ) -> DiffPage:
        task = await self._with_own_diff(task_id)
        if not task.isolation:
            return DiffPage("", 0, 0)
        read = partial(self._services.workspaces.diff_page, task.id, offset, max_chars, checked_paths(paths))
        return await self._in_time(partial(self._services.git, read), seconds, "The diff is not ready.")

    async def finish(self, task_id: str, how: Finish, seconds: float = math.inf) -> TaskView:
        """Applies or discards a task's work. Once begun it goes on, even if the time is up or the caller leaves."""
        task = await self._current(task_id)
        await self._finishing.finish(task, how, seconds)
        view = await self._view(task)
        await self.notices.mark_seen(view)
        return view

    async def list(self, wanted: Filter, limit: int, after: str | None = None) -> Page:
        """Begins with the task that follows the task `after`."""
        await self._store.require(*filter(None, (wanted.parent_id, after)))
        await self.recovery.notice_deaths()
        await self.moves.follow(wanted.projects or ())
        tasks = await self._store.page(wanted, limit + 1, after)
        return Page([listed_view(task, self._services) for task in tasks[:limit]], len(tasks) > limit)

    async def _with_own_diff(self, task_id: str) -> Task:
        task = await self._current(task_id)
        if task.is_child:
            raise RequestError("child_task", f"Task {task.id} is a child. Its changes are in {task.parent_id}'s diff.")
        return task

    async def _earlier(self, request: TaskRequest) -> Task | None:
        """The task that a request continues or forks. Models invent ids for new tasks, so the error says not to."""
        named = request.task_id or request.fork_from
        try:
            return await self._current(named) if named else None
        except RequestError as error:
            argument = "task_id" if request.task_id else "fork_from"
            remedy = f"For a new task, leave `{argument}` out: the server chooses the id."
            raise RequestError(error.code, f"{error} {remedy}") from None

    async def _store_queued(self, admitted: Admitted) -> None:
        """This process answers for the task until a worker claims it, so a kill in between leaves it interrupted."""
        owner = self._services.owners.claim()
        if admitted.task.runs > 1:
            await self._store.reopen(admitted.task, admitted.brief, owner)
        else:
            await self._store.create(admitted.task, admitted.definition, admitted.brief, owner)

    async def _read(self, task_id: str) -> Task:
        run = self._worker.live.get(task_id)
        return run.task if run else await self._store.get(task_id)

    async def _current(self, task_id: str) -> Task:
        """Never shows as live a task whose process has died, nor in its old place one whose project has moved."""
        task = await self._read(task_id)
        if not task.ended and task_id not in self._worker.live:
            await self.recovery.notice_deaths()
            task = await self._read(task_id)
        if task.ended and not os.path.isdir(task.project):
            await self.moves.follow([*self.options.projects, *self.configurations.projects])
            task = await self._read(task_id)
        return task

    async def _view(self, task: Task) -> TaskView:
        return await view_of(task, self._services, self._queue_position(task))

    def _queue_position(self, task: Task) -> int | None:
        run = self._worker.live.get(task.id)
        return run.queue_position if run and task.state == "queued" else None

    async def _in_time(self, work: Callable[[], Awaitable[T]], seconds: float, late: str) -> T:
        try:
            return await self._background.wait_for(work, seconds)
        except TimeoutError:
            raise RequestError("pending", f"{late} Repeat this call for the outcome.") from None
