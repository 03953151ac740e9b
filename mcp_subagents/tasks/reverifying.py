"""Applies a task's work only if its `verify` passes on that work merged with the checkout."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from mcp_subagents.errors import RequestError
from mcp_subagents.process.launcher import Finished
from mcp_subagents.requests import Apply
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.verify_at import verify_at
from mcp_subagents.runs.views import work_of
from mcp_subagents.sandbox.base import NoShell
from mcp_subagents.store.task import Task
from mcp_subagents.tools.toolbox import Approval, Approved, Refused
from mcp_subagents.workspace.isolation import Conditions, Unverified
from mcp_subagents.workspace.work import Reverified

_MAX_CHECKS = 3
_OUTPUT_CHARS = 1400


class Reverifier:
    def __init__(self, services: Services, until_closed: Callable[[], AbstractContextManager[None]]) -> None:
        """A block of `until_closed` is cancelled when the server stops."""
        self._services = services
        self._until_closed = until_closed

    async def apply(self, spec: RunSpec, how: Apply, conditions: Conditions) -> None:
        """No lock is held while `verify` runs, so the merge is made again afterwards, and has to come out the same."""
        services = self._services
        was_discarded = _is_discarded(spec.task, services)
        for checks in range(_MAX_CHECKS + 1):
            if _is_discarded(spec.task, services) and not was_discarded:
                raise RequestError("conflict", "Nothing was written: the task was discarded while `verify` ran.")
            try:
                await services.git(partial(services.workspaces.apply, spec.task.id, how, conditions))
                return
            except Unverified as merged:
                if checks < _MAX_CHECKS:
                    passed = await self._reverify(spec, how, merged.tree)
                    conditions = replace(conditions, verified_tree=merged.tree, reverified=passed)
        raise RequestError(
            "conflict",
            f"Nothing was written: `verify` passed {_MAX_CHECKS} times, but each time the checkout had changed "
            "meanwhile. Stop what is writing there, or have git ignore those files, then apply again.",
        )

    async def _reverify(self, spec: RunSpec, how: Apply, tree: str) -> Reverified:
        """Raises unless `verify` passes on `tree`."""
        task = spec.task
        services = self._services
        finished = await self._run_verify(spec, how, tree)
        if isinstance(finished, NoShell):
            cause = f"`verify` could not be run. {finished.reason} {finished.remedy}"
            raise RequestError("verify_failed", f"Nothing was written: {cause}")
        outcome = Reverified(task.verify or "", finished.exit_code)
        if finished.exit_code == 0:
            return outcome
        # A part, or a branch without the user's uncommitted work, may fail although the whole is sound.
        is_conflict = not (how.paths or how.branch)
        await services.git(partial(services.workspaces.note_failed_check, task.id, outcome, is_conflict=is_conflict))
        ending = "was killed" if finished.exit_code is None else f"exited with {finished.exit_code}"
        if is_conflict:
            remedy = f"Continue task {task.id}: the agent then gets the merged files to fix."
        else:
            remedy = "It may need the files that were left out, or changes that are not committed."
        output = f"Its output:\n{finished.output}" if finished.output.strip() else "It printed nothing."
        raise RequestError(
            "verify_failed", f"Nothing was written: on the merged result `verify` {ending}. {remedy} {output}"
        )

    async def _run_verify(self, spec: RunSpec, how: Apply, tree: str) -> Finished | NoShell:
        async def approve(request: str) -> Approval:
            return Approved() if how.by_person else Refused("Nobody can be asked during an apply.")

        with self._until_closed():
            return await verify_at(spec, self._services, tree, approver=approve, max_chars=_OUTPUT_CHARS)
        return NoShell("The server was stopped.", "Apply again.")


def _is_discarded(task: Task, services: Services) -> bool:
    work = work_of(task, services)
    return work is not None and work.status == "discarded"
