"""A task's diff as it is put before a reviewer or a judge."""

from functools import partial
from pathlib import Path

from mcp_subagents.agents.definition import Definition
from mcp_subagents.git.checkout import find_checkout
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.rights import new_rights
from mcp_subagents.runs.services import Services
from mcp_subagents.util.files import listing
from mcp_subagents.workspace.workspace import Spellings, reading_workspace

_MAX_LISTED = 200


async def diff_for_agent(task_id: str, reader: Definition, parent: RunSpec, services: Services, max_chars: int) -> str:
    """Leaves out the files that `reader` may not read, and says what it has left out or cut."""
    return await services.git(partial(_diff, task_id, reader, parent, services, max_chars))


def _diff(task_id: str, reader: Definition, parent: RunSpec, services: Services, max_chars: int) -> str:
    files = services.workspaces.diff_page(task_id, 0, 0).files
    if not files:
        return "No file was changed."
    project = Path(parent.task.project)
    checkout = find_checkout(project)
    top = checkout.top if checkout else project
    spellings = Spellings(reading_workspace(project))
    policy = new_rights(reader, parent.settings, parent.rights).policy

    def may_read(name: str) -> bool:
        return policy.judge("read", *spellings.of(top / name)).action == "allow"

    withheld = {file.path for file in files if not all(map(may_read, file.names))}
    shown = [file.path for file in files if file.path not in withheld]
    parts = [f"[Also changed, but withheld by permission rules: {listing(withheld)}.]"] if withheld else []
    if shown:
        page = services.workspaces.diff_page(task_id, 0, max_chars, shown if withheld else ())
        parts.append(page.text.rstrip("\n"))
        if page.total_chars > max_chars:
            rest = page.total_chars - max_chars
            parts.append(f"[{rest:,} more characters were cut. The changed files are: {listing(shown, _MAX_LISTED)}.]")
    return "\n".join(parts)
