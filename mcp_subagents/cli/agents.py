"""`agents`: every definition and instruction file found, and what became of it."""

import json
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import anyio
import click

from mcp_subagents.agents.catalog.catalog import Catalog, CatalogEntry
from mcp_subagents.agents.instructions.reader import FileUse, Instructions
from mcp_subagents.cli.options import GlobalOptions, shared_options
from mcp_subagents.messages import Json
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.permissions.rules import Rule
from mcp_subagents.sandbox.closed_paths import Obstacle, close_paths, denials_in_reach, extra_folders
from mcp_subagents.settings.projects import abbreviate, project_choices
from mcp_subagents.settings.schema import Settings
from mcp_subagents.text import printable
from mcp_subagents.util.files import listing
from mcp_subagents.workspace.workspace import reading_workspace

# What needs attention comes last, where a long list ends on the screen.
_COLOURS = {"published": "green", "unlisted": "cyan", "shadowed": "yellow", "skipped": "yellow", "refused": "red"}
_WIDEST_NAME = 40


@click.command("agents")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@click.option("--check", is_flag=True, help="Exit 1 if any definition was refused.")
@shared_options
def command(shared: GlobalOptions, as_json: bool, check: bool) -> None:
    """List every agent definition and instruction file found, and what became of it."""
    settings = shared.settings()
    entries = Catalog(shared.home, shared.projects, shared.agent_dirs, settings).entries
    if shared.projects:
        entries = list(_with_shell_notes(entries, settings, shared.projects))
    instructions = {
        project: Instructions(shared.home, project, settings.sources).survey()
        for project in project_choices(shared.projects)
    }
    if as_json:
        click.echo(json.dumps([_as_json(entry, instructions) for entry in entries], indent=2))
    else:
        for project, uses in instructions.items():
            _print_instructions(project, uses, entries)
        _print_table(entries, shared.projects)
    if check and any(entry.status == "refused" for entry in entries):
        raise SystemExit(1)


def _with_shell_notes(
    entries: Sequence[CatalogEntry], settings: Settings, projects: Sequence[Path]
) -> Iterator[CatalogEntry]:
    """Whether a deny on edits costs an agent its writable shell depends on this machine and on the project's files."""
    workspaces = {project: reading_workspace(project) for project in projects}

    @cache
    def obstacle(denials: tuple[Rule, ...], project: Path, extra: tuple[Path, ...]) -> Obstacle | None:
        from mcp_subagents.sandbox.shell import sandbox_status

        closed = close_paths(denials, workspaces[project], extra, anyio.run(sandbox_status, settings)[0])
        return closed if isinstance(closed, Obstacle) else None

    for entry in entries:
        found = entry.definition
        if found and not found.read_only and ("Bash" in found.tools or found.verify):
            project = next((folder for folder in projects if Path(entry.path).is_relative_to(folder)), projects[0])
            policy = Policy(settings, found.rules, found.host_rules, untrusted=found.untrusted)
            extra = extra_folders(settings, found, workspaces[project])
            denials = denials_in_reach(policy, workspaces[project], extra)
            if denials and (why := obstacle(tuple(denials), project, tuple(extra))):
                note = f"it gets no shell that can write, for `verify` either: {why}"
                entry = replace(entry, notes=(*entry.notes, note))
        yield entry


def _as_json(entry: CatalogEntry, instructions: Mapping[Path, Sequence[FileUse]]) -> Json:
    definition = entry.definition
    return {
        "name": entry.name,
        "tool": entry.tool,
        "path": entry.path,
        "status": entry.status,
        "read_only": definition.read_only if definition else False,
        "tools": list(definition.tools) if definition else [],
        "notes": list(entry.notes),
        "description": definition.description if definition else "",
        "instructions": [
            {"project": str(project), "file": use.name, "given": use.is_given, "note": use.note}
            for project, uses in instructions.items()
            for use in uses
            if definition and definition.project_instructions
        ],
    }


def _print_instructions(project: Path, uses: Sequence[FileUse], entries: Sequence[CatalogEntry]) -> None:
    if not uses:
        return
    without = [entry.name for entry in entries if entry.definition and not entry.definition.project_instructions]
    readers = f"every agent but {listing(without)}" if without else "every agent"
    click.secho(_one_line(f"INSTRUCTIONS in {abbreviate(project)}, for {readers}"), bold=True)
    width = min(_WIDEST_NAME, max(len(use.name) for use in uses))
    for use in sorted(uses, key=lambda use: not use.is_given):
        status = click.style("given   ", fg="green") if use.is_given else click.style("left out", fg="yellow")
        click.echo(f"{_one_line(use.name):{width}}  {status}  {_one_line(use.note)}")
    click.echo()


def _print_table(entries: Sequence[CatalogEntry], projects: Sequence[Path]) -> None:
    width = min(_WIDEST_NAME, max((len(_label(entry)) for entry in entries), default=0))
    columns = max(60, shutil.get_terminal_size((1000, 0)).columns)
    click.secho(f"{'AGENT':{width}}  {'STATUS':9}  {'ACCESS':9}  FILE", bold=True)
    for entry in sorted(entries, key=lambda entry: list(_COLOURS).index(entry.status)):
        access = "" if not entry.definition else "read-only" if entry.definition.read_only else "writes"
        status = click.style(f"{entry.status:9}", fg=_COLOURS[entry.status])
        click.echo(f"{_label(entry):{width}}  {status}  {access:9}  {_one_line(_place(entry, projects))}")
        for note in entry.notes:
            text = _one_line(note.replace(entry.path, Path(entry.path).name))
            lines = textwrap.wrap(text, columns - 6, break_long_words=False, break_on_hyphens=False)
            click.echo("    - " + "\n      ".join(lines))
    counts = Counter[str](entry.status for entry in entries)
    click.echo("\n" + ", ".join(f"{counts[status]} {status}" for status in _COLOURS if status in counts))


def _label(entry: CatalogEntry) -> str:
    return _one_line(entry.name if entry.tool in (None, entry.name) else f"{entry.name} ({entry.tool})")


def _place(entry: CatalogEntry, projects: Sequence[Path]) -> str:
    path = Path(entry.path)
    if entry.definition and entry.definition.level == "builtin":
        return "built in"
    if len(projects) == 1 and path.is_relative_to(projects[0]):
        return str(path.relative_to(projects[0]))
    return abbreviate(path)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
