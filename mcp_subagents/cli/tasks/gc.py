"""`tasks gc`."""

import sys
from dataclasses import asdict

import click

from mcp_subagents.cli import completion
from mcp_subagents.cli.display import counted
from mcp_subagents.cli.tasks.context import Session, find, with_session
from mcp_subagents.errors import RequestError
from mcp_subagents.tasks.recovery import Collected
from mcp_subagents.tasks.service import TaskService

_MAX_NAMED = 20


@click.command()
@click.argument("task_ids", metavar="[ID]...", nargs=-1, shell_complete=completion.task_ids)
@with_session
def gc(session: Session, task_ids: tuple[str, ...]) -> None:
    """Free what ended tasks keep for diff and undo, in every project.

    Unapplied work is kept, unless its task is named: then it is deleted for good.
    """

    async def collect(service: TaskService) -> Collected:
        named = {task.id: task for task in [await find(service, each) for each in task_ids]}
        for task in named.values():  # All are checked first, so that a refusal deletes nothing.
            if not task.ended:
                raise RequestError("not_ended", f"Task {task.id} is {task.state}. Stop it first.")
            if task.parent_id and task.role != "attempt":
                raise RequestError("child_task", f"Task {task.id} is a child. Its work belongs to {task.parent_id}.")
        return await service.recovery.collect(list(named))

    done = session.run(collect)
    lines = [f"Freed what was kept for {_named(done.freed)}" if done.freed else "No task had anything to free."]
    if done.expired:
        lines.append(f"Deleted {counted(done.expired, 'task')} older than `retention_days`.")
    if done.kept and task_ids:
        lines.append(f"Could not free {_named(done.kept)}\nThe reason is in the log.")
    elif done.kept:
        lines.append(f"Kept the unapplied work of {_named(done.kept)}\nApply it, or name its task to delete it.")
    session.reply(asdict(done), "\n".join(lines))
    if done.kept and task_ids:
        sys.exit(1)


def _named(ids: list[str]) -> str:
    more = f" and {len(ids) - _MAX_NAMED:,} more" if len(ids) > _MAX_NAMED else ""
    return f"{counted(len(ids), 'task')}: {' '.join(ids[:_MAX_NAMED])}{more}"
