"""Applying, committing and discarding the work of an ended task."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import anyio

from mcp_subagents.errors import RequestError, StoreError
from mcp_subagents.git.checkout import find_checkout
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.requests import Apply, Discard, Finish
from mcp_subagents.runs.admission import RunSpec, stored_spec
from mcp_subagents.runs.rights import new_rights
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.views import work_of
from mcp_subagents.store.task import Task
from mcp_subagents.tasks.background import Background
from mcp_subagents.tasks.configuration import Configurations
from mcp_subagents.tasks.groups import discard_the_rest, require_finishable
from mcp_subagents.util.files import listing
from mcp_subagents.workspace.isolation import Conditions
from mcp_subagents.workspace.workspace import Spellings, reading_workspace

_KEPT_SECONDS = 600


@dataclass(slots=True)
class _Request:
    """A request that is under way, or whose caller stopped waiting before it ended."""

    outcome: Future[None] = field(default_factory=Future)
    ended: anyio.Event = field(default_factory=anyio.Event)
    expires: float = float("inf")


class Finishing:
    """Finishes work in the background. Repeating a request that took too long waits for the first one's outcome."""

    def __init__(self, services: Services, configurations: Configurations, background: Background) -> None:
        self._services = services
        self._configurations = configurations
        self._background = background
        self._requests: dict[tuple[str, int, Finish], _Request] = {}
        self._checks: set[anyio.CancelScope] = set()
        self._closing = False

    def close(self) -> None:
        """Stops every `reverify`. What is being written is written to its end."""
        self._closing = True
        for check in self._checks:
            check.cancel()

    async def finish(self, task: Task, how: Finish, seconds: float) -> None:
        if task.is_child:
            raise RequestError("child_task", f"Task {task.id} is a child. Apply its top-level task instead.")
        if not task.ended:
            raise RequestError("not_ended", f"Task {task.id} is {task.state}. Wait for it with TaskGet, or cancel it.")
        await require_finishable(task, how, self._services)
        self._requests = {key: each for key, each in self._requests.items() if each.expires > time.monotonic()}
        key = (task.id, task.runs, how)
        if key not in self._requests:
            # What an earlier request did to this task may be about to be undone.
            for other in [it for it, request in self._requests.items() if it[0] == task.id and request.ended.is_set()]:
                del self._requests[other]
            self._requests[key] = _Request()
            self._background.start(partial(self._serve, self._requests[key], task, how))
        request = self._requests[key]
        with anyio.move_on_after(seconds):
            await request.ended.wait()
        if not request.ended.is_set():
            waited = "`verify`" if isinstance(how, Apply) and how.reverify else "another apply or for git"
            raise RequestError(
                "pending", f"The request is still waiting for {waited}. Repeat this call for the outcome."
            )
        self._requests.pop(key, None)
        request.outcome.result()

    async def _serve(self, request: _Request, task: Task, how: Finish) -> None:
        services = self._services
        try:
            await self._carry_out(task, how)
            await discard_the_rest(task, how, services)
            request.outcome.set_result(None)
        except Exception as error:
            request.outcome.set_exception(error)
        # The files are written by now, and a full store must not make that look like a failure.
        with suppress(StoreError):
            await services.store.mark_changed(task.id)
        request.expires = time.monotonic() + _KEPT_SECONDS
        request.ended.set()
        if task.isolation:
            await services.git(partial(services.workspaces.clean, task.id))

    async def _carry_out(self, task: Task, how: Finish) -> None:
        services = self._services
        work = work_of(task, services)
        if work is None or work.status is None:
            if isinstance(how, Apply) and (how.commit or how.branch or how.paths):
                raise RequestError("no_changes", f"Task {task.id} changed no files.")
            return
        if isinstance(how, Discard):
            await services.git(partial(services.workspaces.discard, task.id))
            return
        if how.reverify and not task.verify:
            raise RequestError(
                "bad_argument",
                f"Task {task.id} has no `verify` to run again. Leave out `reverify`, or continue the task with one.",
            )
        spec = await self._spec(task)
        conditions = Conditions(
            description=task.description,
            check_paths=partial(_check_paths, task, spec.rights.policy, services.agent_dirs),
            was_verified=any(each.run in (0, task.runs) for each in task.evidence.verifies),
        )
        if how.reverify:
            from mcp_subagents.tasks.reverifying import Reverifier  # It brings in the sandbox, which slows a start.

            # Otherwise two tasks would be checked side by side, and the later one would have to be checked again.
            async with services.leases.hold([_top_of(task)], among="reverify"):
                await Reverifier(services, self._until_closed).apply(spec, how, conditions)
        else:
            await services.git(partial(services.workspaces.apply, task.id, how, conditions))

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        with anyio.CancelScope() as check:
            self._checks.add(check)
            if self._closing:
                check.cancel()
            try:
                yield
            finally:
                self._checks.discard(check)

    async def _spec(self, task: Task) -> RunSpec:
        """Today's rules count too. An agent whose file has become unusable is held to the ones it was started with."""
        services = self._services
        configuration = self._configurations.of(tuple(map(Path, task.caller_projects)) or (Path(task.project),))
        catalog = await anyio.to_thread.run_sync(configuration.load)
        try:
            return await stored_spec(task, catalog, services)
        except RequestError:
            settings = services.settings_for(Path(task.project))
            stored = replace(await services.store.definition(task.id), shell=None)
            return RunSpec(task, new_rights(stored, settings), settings, catalog)


def _top_of(task: Task) -> Path:
    checkout = find_checkout(Path(task.project))
    return checkout.top if checkout else Path(task.project)


def _check_paths(task: Task, policy: Policy, agent_dirs: Sequence[Path], paths: Sequence[str]) -> None:
    """A sandbox may be missing or weak, and rules may be newer than the work, so the work itself is checked."""
    top = _top_of(task)
    person = f"Only a person can take that, with `mcp-subagents tasks apply {task.id}` in a terminal."
    # Folders given with `--agents` hold policy although their names do not show it.
    if agent_dirs and (found := [it for it in paths if any(map((top / it).resolve().is_relative_to, agent_dirs))]):
        raise RequestError("policy_files", f"The task changes the agent definition {listing(found)}. {person}")
    if not policy.denials("edit"):
        return
    spellings = Spellings(reading_workspace(Path(task.project)))
    verdicts = {path: policy.judge("edit", *spellings.of(top / path)) for path in paths}
    if denied := [path for path, verdict in verdicts.items() if verdict.action == "deny"]:
        raise RequestError(
            "denied",
            f"Nothing was applied: the task changes {listing(denied)}, and {verdicts[denied[0]].reason} {person} "
            "The other files can be applied with `paths`.",
        )
