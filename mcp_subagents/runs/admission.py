"""Turns a request into a task that is ready to run, or says why it cannot be served."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import get_args

import anyio

from mcp_subagents.agents.catalog.catalog import Catalog
from mcp_subagents.agents.definition import Definition
from mcp_subagents.errors import RequestError
from mcp_subagents.git.checkout import in_git
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.prompts import prompt
from mcp_subagents.requests import Caller, TaskRequest
from mcp_subagents.runs.rights import Rights, stored_rights
from mcp_subagents.runs.services import Services
from mcp_subagents.settings.projects import abbreviate, choose_project
from mcp_subagents.settings.schema import Hook, Isolation, Settings
from mcp_subagents.store.task import Task, new_id
from mcp_subagents.text import one_line, scrub

MAX_PROMPT_CHARS = 1_000_000
_MAX_SCOPES = 32
_MAX_ATTEMPTS = 8
_MAX_DESCRIPTION = 100


@dataclass(frozen=True, slots=True)
class Admitted:
    """What is stored to queue a run."""

    task: Task
    definition: Definition
    brief: str


@dataclass(frozen=True, slots=True)
class RunSpec:
    """What a run is started with. Its brief waits in the task's inbox."""

    task: Task
    rights: Rights
    settings: Settings
    catalog: Catalog
    """The agents that the caller has, which are those that the run may delegate to."""
    can_ask: bool = False
    """Whether a permission can be put to a person."""

    @property
    def hooks(self) -> tuple[Hook, ...]:
        return (*self.settings.hooks, *self.rights.definition.hooks)


async def admit(
    request: TaskRequest, caller: Caller, earlier: Task | None, catalog: Catalog, services: Services
) -> Admitted:
    """`earlier` is the task that `task_id` or `fork_from` names. Nothing is stored."""
    brief = _checked_brief(request)
    if earlier is None:
        definition = _requested_agent(request, catalog)
        project = choose_project(caller.projects, request.project)
        settings = services.settings_for(project)
        admitted = await _new(request, brief, catalog.in_project(definition, project), project, settings)
    else:
        _check_same(request, earlier, caller, catalog)
        spec = await stored_spec(earlier, catalog, services)
        settings = spec.settings
        definition = spec.rights.definition
        if request.fork_from:
            admitted = Admitted(_fork(request, earlier, brief), definition, f"{prompt('fork')}\n\n{brief}")
        else:
            admitted = Admitted(
                _continuation(request, earlier), definition, brief if brief.strip() else prompt("continue")
            )
    _take_arguments(admitted.task, request)
    _take_rungs(admitted.task, request, catalog, settings)
    admitted.task.caller_projects = tuple(map(str, caller.projects))
    admitted.task.can_ask = caller.can_ask
    admitted.task.detached = _is_detached(request, admitted.task, settings)
    return admitted


async def stored_spec(task: Task, catalog: Catalog, services: Services) -> RunSpec:
    """Builds a top-level run from the store and from today's files."""
    project = Path(task.project)
    settings = services.settings_for(project)
    rights = stored_rights(await services.store.definition(task.id), settings, catalog, project)
    return RunSpec(task, rights, settings, catalog, task.can_ask or settings.terminal_approval)


def find_reviewer(name: str, catalog: Catalog, project: Path, settings: Settings) -> Definition:
    reviewer = catalog.in_project(catalog.find(name), project)
    if not reviewer.read_only:
        raise RequestError(
            "bad_argument", f"`review` must name a read-only agent, such as code-review, and {reviewer.name!r} writes."
        )
    verdict = Policy(settings).judge("task", reviewer.name)
    if verdict.action == "deny":
        raise RequestError("agent_refused", f"{reviewer.name!r} cannot review: {verdict.reason} {verdict.remedy}")
    return reviewer


def next_run(earlier: Task, description: str | None = None) -> Task:
    return replace(
        earlier,
        description=one_line(scrub(description or earlier.description), _MAX_DESCRIPTION),
        runs=earlier.runs + 1,
        state="queued",
        stop_reason=None,
        detail="",
        report="",
        unread_messages=0,
        left_unchanged=False,
    )


def checked_scopes(scopes: Sequence[str], project: Path) -> tuple[str, ...]:
    if isinstance(scopes, str):
        raise RequestError("bad_argument", "`write_scopes` must be a list of paths, even for one.")
    if len(scopes) > _MAX_SCOPES:
        raise RequestError("bad_argument", f"`write_scopes` takes up to {_MAX_SCOPES} paths. Name their folders.")
    checked = []
    for scope in scopes:
        path = PurePosixPath(scope.replace("\\", "/"))
        if "*" in scope or "?" in scope:
            fault = "is a glob. Name the file or folder itself"
        elif not scope.strip() or "\0" in scope or len(scope) > 1000:
            fault = "is not a path"
        elif path.is_absolute() or PureWindowsPath(scope).drive or scope.startswith("~") or ".." in path.parts:
            fault = "must be relative to the project, without `..`"
        elif not Path(os.path.realpath(project / path)).is_relative_to(project):
            fault = "leads out of the project through a link"
        else:
            checked.append(path.as_posix() + ("/" if scope.endswith(("/", "\\")) else ""))
            continue
        raise RequestError("bad_argument", f"The write scope {one_line(scope, 100)!r} {fault}.")
    return tuple(dict.fromkeys(checked))


def _checked_brief(request: TaskRequest) -> str:
    brief = scrub(request.prompt or "")
    if request.task_id and request.fork_from:
        raise RequestError("bad_argument", "Give `task_id` to continue a task or `fork_from` to copy it, not both.")
    if not brief.strip() and not request.task_id:
        raise RequestError("bad_argument", "`prompt` is required: a self-contained brief for the agent.")
    if len(brief) > MAX_PROMPT_CHARS:
        raise RequestError(
            "bad_argument",
            f"`prompt` is over {MAX_PROMPT_CHARS:,} characters. Put the material in a file and name it.",
        )
    return brief


def _requested_agent(request: TaskRequest, catalog: Catalog) -> Definition:
    if not request.agent:
        names = ", ".join(entry.name for entry in catalog.published()[:20])
        raise RequestError("bad_argument", f"`subagent_type` is required. Agents include: {names}.")
    return catalog.find(request.agent)


async def _new(request: TaskRequest, brief: str, definition: Definition, project: Path, settings: Settings) -> Admitted:
    task = new_task(definition.name, request.description or brief, str(project))
    if not definition.read_only:
        task.verify = definition.verify
        task.review = definition.review
        task.isolation = await _isolation(request.isolation or definition.isolation, settings, task)
    return Admitted(task, definition, with_initial_prompt(definition, brief))


async def _isolation(asked: Isolation | None, settings: Settings, task: Task) -> Isolation:
    project = Path(task.project)
    if (asked or settings.default_isolation) == "none":
        return "none"
    if await anyio.to_thread.run_sync(in_git, project):
        return "worktree"
    cause = f"{abbreviate(project)} is not in a git repository, or git is not installed"
    if asked:
        raise RequestError(
            "no_git", f'A worktree was asked for, but {cause}. Run `git init`, or pass isolation="none".'
        )
    task.evidence.warnings.append(f"The agent worked in place, without a worktree: {cause}.")
    return "none"


def _check_same(request: TaskRequest, earlier: Task, caller: Caller, catalog: Catalog) -> None:
    verb = "forked" if request.fork_from else "continued"
    if earlier.role == "attempt" and not request.fork_from:
        raise RequestError(
            "child_task", f"Task {earlier.id} is an attempt. Continue {earlier.parent_id}, or name this in `fork_from`."
        )
    if earlier.is_child:
        raise RequestError("child_task", f"Task {earlier.id} is a child. Only its top-level task can be {verb}.")
    if request.agent and request.agent != earlier.agent and catalog.find(request.agent).name != earlier.agent:
        raise RequestError("mismatch", f"Task {earlier.id} can be {verb} only by its own agent, {earlier.agent!r}.")
    project = choose_project(caller.projects, earlier.project)
    if request.project and choose_project(caller.projects, request.project) != project:
        raise RequestError(
            "mismatch", f"Task {earlier.id} can be {verb} only in its own project, {abbreviate(project)}."
        )
    if request.isolation and earlier.isolation and request.isolation != earlier.isolation and not request.fork_from:
        raise RequestError("mismatch", f"Task {earlier.id} keeps isolation={earlier.isolation!r}. Leave it out.")


def _continuation(request: TaskRequest, earlier: Task) -> Task:
    if not earlier.ended:
        raise RequestError(
            "not_ended",
            f"Task {earlier.id} is {earlier.state}. Wait for it with TaskGet, or steer it with TaskUpdate's `message`.",
        )
    return next_run(earlier, request.description)


def _fork(request: TaskRequest, source: Task, brief: str) -> Task:
    if source.forked_from:
        raise RequestError(
            "fork_of_fork", f"Task {source.id} is itself a fork. Fork from {source.forked_from} instead."
        )
    if not source.evidence.turns and not source.winner:
        raise RequestError("no_history", f"Task {source.id} has no history to fork yet. Wait for it with TaskGet.")
    return replace(
        new_task(source.agent, request.description or brief, source.project),
        forked_from=source.id,
        isolation=source.isolation and (request.isolation or source.isolation),
        write_scopes=source.write_scopes,
        verify=source.verify,
        review=source.review,
        model=source.model,
    )


def _is_detached(request: TaskRequest, task: Task, settings: Settings) -> bool:
    if request.detach is not None:
        return request.detach
    return task.detached or settings.detach


def _take_arguments(task: Task, request: TaskRequest) -> None:
    given = [name for name in ("isolation", "write_scopes", "verify", "review") if getattr(request, name)]
    if given and task.isolation is None:
        raise RequestError(
            "bad_argument", f"`{given[0]}` is for agents that write, and {task.agent!r} is read-only. Leave it out."
        )
    if request.isolation and request.isolation not in get_args(Isolation):
        raise RequestError("bad_argument", f"`isolation` must be worktree or none, not {request.isolation!r}.")
    if request.write_scopes:
        task.write_scopes = checked_scopes(request.write_scopes, Path(task.project))
    task.verify = request.verify or task.verify
    task.model = request.model or task.model


def _take_rungs(task: Task, request: TaskRequest, catalog: Catalog, settings: Settings) -> None:
    task.review = request.review or task.review
    # Models send 0 or 1 for a number that they do not mean to set.
    attempts = 0 if request.attempts in (None, 0, 1) else request.attempts
    if attempts and attempts != task.attempts:
        _check_attempts(task, attempts)
        task.attempts = attempts
    if request.attempt_models and not task.attempts:
        raise RequestError("bad_argument", "`attempt_models` needs `attempts`. For a single try, give `model`.")
    if isinstance(request.attempt_models, str):
        raise RequestError("bad_argument", "`attempt_models` must be a list of models, even for one.")
    if task.review:
        task.review = find_reviewer(task.review, catalog, Path(task.project), settings).name
    if task.attempts and (request.attempt_models or request.model or task.runs == 1):
        usual = () if request.model else settings.attempt_models
        task.attempt_models = tuple(request.attempt_models or usual)[: task.attempts]


def _check_attempts(task: Task, attempts: int) -> None:
    if task.isolation is None:
        fault = f"is for agents that write, and {task.agent!r} is read-only. Leave it out"
    elif type(attempts) is not int or not 2 <= attempts <= _MAX_ATTEMPTS:
        fault = f"must be a whole number from 2 to {_MAX_ATTEMPTS}, not {attempts!r}"
    elif task.runs > 1 or task.forked_from:
        fault = "is set when a task begins, and not for a fork. Leave it out, or start a new task"
    elif task.isolation != "worktree":
        fault = 'needs a worktree for each. Pass isolation="worktree", in a git repository'
    else:
        return
    raise RequestError("bad_argument", f"`attempts` {fault}.")


def new_task(agent: str, description: str, project: str) -> Task:
    return Task(new_id(), agent, one_line(scrub(description), _MAX_DESCRIPTION), project, time.time())


def with_initial_prompt(definition: Definition, brief: str) -> str:
    return f"{definition.initial_prompt.strip()}\n\n{brief}" if definition.initial_prompt.strip() else brief
