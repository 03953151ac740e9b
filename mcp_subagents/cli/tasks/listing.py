"""`tasks list`."""

import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click
from rich.cells import cell_len, set_cell_size

from mcp_subagents.cli.display import STATE_COLOURS, flat, paint
from mcp_subagents.cli.tasks.context import Session, as_json, with_session
from mcp_subagents.render.json_data import summary_json
from mcp_subagents.render.view import State, TaskView
from mcp_subagents.requests import Filter
from mcp_subagents.settings.projects import abbreviate

_WIDEST_NAME = 18
_STATE_COLUMN = 1


@click.command("list")
@click.option("--all", "everywhere", is_flag=True, help="The tasks of every project.")
@click.option("--state", type=click.Choice(get_args(State)), help="Only tasks in this state.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=30, show_default=True, metavar="N")
@with_session
def list_tasks(session: Session, everywhere: bool, state: str | None, limit: int) -> None:
    """List this project's tasks, newest first."""
    projects = session.projects(everywhere)
    page = session.run(lambda service: service.list(Filter(projects, state), limit))
    if session.as_json:
        click.echo(as_json([summary_json(task) for task in page.tasks]))
    elif page.tasks:
        click.echo(_table(page.tasks, with_project=projects is None or len(projects) > 1))
    else:
        where = f" in {', '.join(map(abbreviate, projects))}. --all shows every project's" if projects else ""
        click.echo(flat(f"No {state or ''} tasks{where}."))
    if page.has_more:
        click.echo(f"These are the newest {limit}. Raise --limit for more.", err=True)


def _table(tasks: Sequence[TaskView], *, with_project: bool) -> str:
    rows = [["ID", "STATE", "AGENT", "WORK", "AGE", *(["PROJECT"] if with_project else []), "DESCRIPTION"]]
    winners = {task.winner for task in tasks}
    for task in tasks:
        status = "won" if task.id in winners else task.work and task.work.status
        project = [flat(Path(task.project).name)] if with_project else []
        label = flat(f"{task.description} (child of {task.parent_id})" if task.parent_id else task.description)
        rows.append([task.id, task.state, flat(task.agent), status or "-", _age(task.started), *project, label])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if sys.stdout.isatty():
        widths = [min(width, _WIDEST_NAME) for width in widths[:-1]]
        widths.append(max(shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths), _WIDEST_NAME))
    lines = []
    for row in rows:
        cells = [_fitted(cell, width) for cell, width in zip(row, widths, strict=True)]
        cells[_STATE_COLUMN] = paint(cells[_STATE_COLUMN], STATE_COLOURS.get(row[_STATE_COLUMN]))
        lines.append("  ".join(cells).rstrip())
    return "\n".join([paint(lines[0], bold=True), *lines[1:]])


def _fitted(text: str, width: int) -> str:
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _age(started: float) -> str:
    seconds = max(int(time.time() - started), 0)
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= size), f"{seconds}s")
