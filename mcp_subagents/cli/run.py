"""`run`: one task, from a terminal or a script."""

import os
import sys
import threading
from functools import cache
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import anyio
import click

from mcp_subagents.cli import completion
from mcp_subagents.cli.options import GlobalOptions, shared_options
from mcp_subagents.errors import RequestError
from mcp_subagents.logs import start_logging
from mcp_subagents.requests import Caller, TaskRequest
from mcp_subagents.text import printable

if TYPE_CHECKING:
    from mcp_subagents.render.view import Question, TaskView
    from mcp_subagents.tasks.service import Status, TaskService

_NO_PROJECT = "There is no project here. Run this in your project's folder, or pass --project."


@click.command()
@click.argument("agent", shell_complete=completion.agent_names)
@click.argument("prompt", required=False)
@click.option("--description", help="A short label.")
@click.option("--task-id", metavar="ID", help="Continue this ended task.", shell_complete=completion.task_ids)
@click.option(
    "--isolation", type=click.Choice(["worktree", "none"]), help="With none, the agent edits your files directly."
)
@click.option("--write-scope", "write_scopes", multiple=True, metavar="PATH", help="Write only here. Repeatable.")
@click.option("--verify", metavar="COMMAND", help="A command that must exit 0, such as your tests.")
@click.option(
    "--detach/--no-detach", default=None, help="Return at once, and let the task go on in a process of its own."
)
@click.option(
    "--review",
    metavar="AGENT",
    help="A read-only agent that must approve the diff.",
    shell_complete=completion.agent_names,
)
@click.option("--attempts", type=int, metavar="N", help="Make 2 to 8 independent tries and keep the best.")
@click.option(
    "--attempt-model", "attempt_models", multiple=True, metavar="MODEL", help="A model for the tries. Repeatable."
)
@shared_options
def command(shared: GlobalOptions, agent: str, prompt: str | None, **arguments: Any) -> None:
    """Run one task and print its result.

    AGENT is a name from `mcp-subagents agents`, such as explore or general. PROMPT is the brief, or - for standard
    input, and may be left out with --task-id. Exits 0 if the task completed or was detached.
    """
    from mcp_subagents.cli.advice import advice
    from mcp_subagents.render.xml import error_xml, result_xml

    if prompt is None and not arguments["task_id"]:
        raise click.UsageError("Missing argument 'PROMPT'.")
    start_logging(shared.home.state_dir, to_stderr=False)
    try:
        task = anyio.run(_run, shared, agent, sys.stdin.read() if prompt == "-" else prompt, arguments)
    except RequestError as error:
        _print(error_xml(error.code, _NO_PROJECT if error.code == "no_project" else str(error)))
        sys.exit(1)
    # A terminal has no way to ask for the next page.
    _print(result_xml(task, max_chars=None))
    for line in advice(task):
        click.echo(line, err=True)
    has_succeeded = task.state != "error" if arguments["detach"] else task.state == "completed"
    sys.exit(0 if has_succeeded else 1)


def _print(reply: str) -> None:
    click.echo(printable(reply) if sys.stdout.isatty() else reply.encode())


async def _run(shared: GlobalOptions, agent: str, prompt: str | None, arguments: dict[str, Any]) -> "TaskView":
    from mcp_subagents.cli.tasks.context import find
    from mcp_subagents.server.signals import stop_requested
    from mcp_subagents.tasks.service import TaskService

    async with TaskService(shared) as service:
        if arguments["task_id"]:
            arguments["task_id"] = (await find(service, arguments["task_id"])).id
        request = TaskRequest(agent, prompt, model=shared.overrides.get("model"), **arguments)
        task_id = (await service.submit(request, Caller(shared.projects, can_ask=sys.stdin.isatty()))).id
        task = await service.get(task_id)
        if request.detach:
            return task

        async def leave_on_signal() -> None:
            await stop_requested()
            if task.detached:
                group.cancel_scope.cancel()
            service.abandon(task_id)

        async with anyio.create_task_group() as group:
            group.start_soon(leave_on_signal)
            await _follow(service, task_id)
            group.cancel_scope.cancel()
        task = await service.get(task_id)
        await service.notices.mark_seen(task)
    return task


async def _follow(service: "TaskService", task_id: str) -> None:
    shown = ""

    async def show(line: str) -> None:
        nonlocal shown
        if line != shown:
            shown = line
            click.echo(printable(f"[{task_id}] {line}"), err=True)

    while True:
        task = await service.wait(task_id, on_progress=show)
        if task.question is None:
            return
        await _answer(service, task_id, task.question)


async def _answer(service: "TaskService", task_id: str, question: "Question") -> None:
    def is_settled(now: "Status") -> bool:
        return now.question != question

    click.echo(printable(f"[{task_id}] {question.agent} asks: {question.text}"), err=True)
    if not sys.stdin.isatty():
        if question.kind == "question":
            await service.answer(task_id, question.id)
        await service.wait(task_id, until=is_settled)
        return
    lines = _typed_lines()
    while not lines.empty():  # Typed before this question was shown.
        lines.get()
    click.echo("Allow? [y/N] " if question.kind == "permission" else "Answer: ", err=True, nl=False)
    while (await service.wait(task_id, 0.1, is_settled)).question == question:
        if lines.empty():
            continue
        if question.kind == "permission":
            await service.answer(task_id, question.id, approved=lines.get().lower() in ("y", "yes"))
        else:
            await service.answer(task_id, question.id, text=lines.get())


@cache
def _typed_lines() -> SimpleQueue[str]:
    """One daemon thread reads them all, as a question may be settled elsewhere while a read still blocks."""
    lines: SimpleQueue[str] = SimpleQueue()

    def read() -> None:
        while line := os.read(0, 65536):
            lines.put(line.decode(errors="replace").strip())
        lines.put("")

    threading.Thread(target=read, daemon=True).start()
    return lines
