"""One start or continuation of a task: lease, slot, workspace, engine, checks, save, end."""

import logging
from contextlib import suppress

import anyio

from mcp_subagents.engines.base import Engine, ModelRequest
from mcp_subagents.engines.choice import choose_engine
from mcp_subagents.errors import OverBudget, PlanLimit, ProviderError, StoreError, SubagentsError, WorkspaceError
from mcp_subagents.events import INTERRUPTED, Ending, Phase
from mcp_subagents.logs import current_task
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.budget import Budget
from mcp_subagents.runs.checks import Acceptance
from mcp_subagents.runs.delegation import Children
from mcp_subagents.runs.escalation import Escalator
from mcp_subagents.runs.questions import Questions
from mcp_subagents.runs.recorder import Recorder
from mcp_subagents.runs.scheduler import Clock, SlotHolder
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.setup import RunPreparer
from mcp_subagents.runs.workspace import RunWorkspace
from mcp_subagents.store.task import Answer, Task
from mcp_subagents.util.pacing import yield_to_requests

_logger = logging.getLogger(__name__)

_STORE_RETRY_SECONDS = 2
# One attempt that never ends must leave time to choose among the others.
_ATTEMPTS_SHARE_OF_TIME = 0.9


class Run:
    """Takes a stored task from its queue to its ending. A child's run takes place inside its parent's."""

    def __init__(
        self,
        spec: RunSpec,
        services: Services,
        live: "dict[str, Run]",
        *,
        budget: Budget,
        parent: "Run | None" = None,
    ) -> None:
        """The run stands in `live` from now until its ending is stored. Its children share `budget`."""
        self.id = spec.task.id
        self._spec = spec
        self._services = services
        self._live = live
        self._budget = budget
        self._parent = parent
        self._clock: Clock = Clock(_time_limit(spec), parent._clock if parent else None)
        self._slot = SlotHolder(services.slots, self._clock)
        self._recorder = Recorder(spec.task, store=services.store, budget=budget, clock=self._clock)
        self._questions: Questions = Questions(
            spec, recorder=self._recorder, slot=self._slot, parent=parent._questions if parent else None
        )
        self._workspace: RunWorkspace = RunWorkspace(
            spec, services, recorder=self._recorder, parent=parent._workspace if parent and spec.task.is_child else None
        )
        self._children = Children(spec, services, recorder=self._recorder, slot=self._slot, run_child=self._run_child)
        self._acceptance = Acceptance(self._recorder)
        self._stops: list[Ending] = []
        self._unstored: list[Run] = []
        """This run and its descendants, as far as they have ended and the store could not take the ending."""
        live[self.id] = self

    @property
    def task(self) -> Task:
        return self._recorder.task

    @property
    def changed(self) -> anyio.Event:
        """Set at the next change of the task's state or question."""
        return self._recorder.changed

    @property
    def queue_position(self) -> int | None:
        return self._slot.queue_position

    @property
    def holds_slot(self) -> bool:
        return self._slot.held

    def deliver(self, answer: Answer) -> bool:
        return self._questions.deliver(answer)

    def stop(self, ending: Ending) -> None:
        """Stops this run and its descendants. The first reason that is given counts."""
        self._stops.append(ending)
        self._clock.scope.cancel()

    async def execute(self) -> None:
        """However it ends, the work is saved first and the ending is stored next."""
        token = current_task.set(self.id)
        _logger.info("Run %d of %s began", self.task.runs, self.task.agent)
        ending = None
        try:
            with self._clock.scope:
                ending = await self._until_ended()
        except Exception as error:
            ending = _failure(error)
        finally:
            with anyio.CancelScope(shield=True):
                await self._close(ending or self._why_stopped())
            current_task.reset(token)

    async def _until_ended(self) -> Ending:
        """A message can arrive while the work is being saved. The run then opens its workspace again."""
        while True:
            ending = await self._work_and_save()
            if ending.reason != "done" or await self._complete_unless_unread():
                return ending
            await anyio.lowlevel.checkpoint()

    async def _work_and_save(self) -> Ending:
        finished = False
        async with self._workspace.lease():
            try:
                await self._slot.take(under_way=self._parent is not None or self._recorder.turns > 0)
                ending = await self._work()
                finished = ending.reason == "done"
                return ending
            finally:
                self._slot.leave()
                await self._workspace.save(finished=finished)

    async def _work(self) -> Ending:
        await self._recorder.set_running(Phase.PREPARING)
        await yield_to_requests()
        if self.task.awaits_winner:
            async with self._workspace.opening():
                return await self._run_attempts()
        if self.task.winner:
            from mcp_subagents.runs.attempts import copy_winners_work

            await copy_winners_work(self.task, self._services)
        engine = await self._choose_engine(self.task.model)
        self._recorder.use_model(engine.model)
        async with self._workspace.opening():
            return await self._run_engine(engine)

    async def _run_engine(self, engine: Engine) -> Ending:
        preparer = RunPreparer(
            spec=self._spec,
            services=self._services,
            run_workspace=self._workspace,
            on_node=self._workspace.on_node(self._slot),
            window=engine.model.context_window,
            recorder=self._recorder,
            slot=self._slot,
            questions=self._questions,
            children=self._children,
        )
        escalator = Escalator(
            spec=self._spec, store=self._services.store, recorder=self._recorder, choose_engine=self._choose_engine
        )
        async with preparer.prepare() as setup:
            async with engine.open(setup.job) as session:
                ending = await self._acceptance.run_until_accepted(session, setup.first_message, setup.checks)
            return await escalator.after(ending, setup)

    async def _run_attempts(self) -> Ending:
        from mcp_subagents.runs.attempts import Attempts
        from mcp_subagents.runs.judge import Judge

        judge = Judge(
            spec=self._spec,
            services=self._services,
            recorder=self._recorder,
            children=self._children,
            choose_engine=self._choose_engine,
        )
        attempts = Attempts(
            spec=self._spec, services=self._services, recorder=self._recorder, judge=judge, run_child=self._run_child
        )
        return await attempts.run()

    async def _choose_engine(self, requested: str | None) -> Engine:
        inherited = self._parent.task.evidence.model if self._parent else None
        wanted = ModelRequest(self._spec.settings, self._spec.rights.definition, requested, inherited)
        return await choose_engine(wanted, self._services.models)

    async def _run_child(self, spec: RunSpec) -> Task:
        child = Run(spec, self._services, self._live, budget=self._budget, parent=self)
        try:
            with self._slot.released():
                await child.execute()
        finally:
            self._unstored += child._unstored
        return child.task

    async def _complete_unless_unread(self) -> bool:
        with anyio.CancelScope(shield=True):
            await yield_to_requests()
            await self._store_unstored()
            await self._recorder.end(Ending("done"), unless_unread=True)
        return self.task.ended

    async def _close(self, ending: Ending) -> None:
        try:
            await self._store_unstored()
            if not self.task.ended:
                await self._recorder.end(ending)
            self._leave_live()
        except StoreError as error:
            # The caller still gets the result, and the store gets it as soon as it can take it.
            self._recorder.warn(str(error))
            self._recorder.end_in_memory(ending)
            self._unstored.append(self)
        _logger.info("Ended as %s (%s) %s", self.task.state, self.task.stop_reason, self.task.detail)
        while self._unstored and self._parent is None and INTERRUPTED not in self._stops:
            await anyio.sleep(_STORE_RETRY_SECONDS)
            with suppress(StoreError):
                await self._store_unstored()
        await self._workspace.clean()

    async def _store_unstored(self) -> None:
        """Children first, so that the store never shows a live child under a parent that has ended."""
        while self._unstored:
            await self._services.store.end(self._unstored[0].task)
            self._unstored.pop(0)._leave_live()

    def _leave_live(self) -> None:
        if self._live.get(self.id) is self:  # The task may have been continued already.
            del self._live[self.id]

    def _why_stopped(self) -> Ending:
        if self._stops:
            return self._stops[0]
        if self._clock.scope.cancel_called:
            return Ending("timeout", f"The run reached its time limit of {self._clock.limit:g} s (`timeout_seconds`).")
        return self._parent._why_stopped() if self._parent else INTERRUPTED


def _time_limit(spec: RunSpec) -> float:
    limit = spec.settings.timeout_seconds
    limit = min(limit, spec.rights.definition.timeout_seconds or limit)
    return limit * _ATTEMPTS_SHARE_OF_TIME if spec.task.role == "attempt" else limit


def _failure(error: Exception) -> Ending:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ProviderError):
        return Ending("provider", str(error))
    if isinstance(error, OverBudget):
        return Ending("budget", str(error))
    if isinstance(error, PlanLimit):
        return Ending("plan_limit", str(error))
    if isinstance(error, WorkspaceError):
        return Ending("workspace", str(error))
    if isinstance(error, SubagentsError):
        return Ending("internal", str(error))
    _logger.error("The run failed", exc_info=error)
    return Ending("internal", f"{type(error).__name__}: {error}. The server's log has the details; please report it.")
