"""The `<task_evidence>` element. Each list has its own share of the reply, so that none crowds out another."""

from collections.abc import Iterable, Sequence

from mcp_subagents.git.changes import Commit
from mcp_subagents.render.ladder import attempt_elements, rung_elements
from mcp_subagents.render.markup import block, dollars, element, size, text
from mcp_subagents.render.view import TaskView
from mcp_subagents.store.task import Command, Evidence
from mcp_subagents.text import clip
from mcp_subagents.workspace.work import Reverified, Work

_SHARES = {
    "file": 1900,
    "command": 900,
    "verify": 500,
    "denied": 1000,
    "warning": 1100,
    "child": 600,
    "conflict": 600,
    "rung": 1100,
}
_MAX_COMMAND = 200


def evidence_xml(task: TaskView, scale: float = 1) -> str:
    """`scale` multiplies each list's share."""
    work = task.work
    evidence = task.evidence

    def listed(tag: str, items: Sequence[str], total: int | None = None, *, newest: bool = False) -> Iterable[str]:
        room = _SHARES[tag] * scale
        shown = []
        for item in reversed(items) if newest else items:
            room -= size(item)
            if room < 0:
                break
            shown.append(item)
        left_out = (len(items) if total is None else total) - len(shown)
        return [*(reversed(shown) if newest else shown), element("more", of=tag, count=left_out) if left_out else ""]

    # What children did is part of what their parent reports on. What a losing attempt did is not.
    losers = {each.id for attempt in task.attempts if attempt.id != task.winner for each in task.subtree(attempt.id)}
    descendants = [each for each in task.descendants if not task.winner or each.id not in losers]
    parts: list[tuple[str | None, Evidence]] = [(each.id, each.evidence) for each in descendants]
    parts.append((None, evidence))
    files = _files(work) if work else []
    files += [element("file", path=path, change=change) for path, change in evidence.edited.items()]
    denials = [
        element("denied", text(each.reason), tool=each.tool, subject=each.subject or None, allow=each.remedy, task=by)
        for by, part in parts
        for each in part.denials
    ]
    commands = [line for by, part in parts for line in _commands(part.commands, by)]
    notes = [*(work.warnings if work else ()), *(each for _, part in reversed(parts) for each in part.warnings)]
    warnings = [element("warning", text(each)) for each in dict.fromkeys(notes)]
    children = [
        element("child", id=each.id, agent=each.agent, state=each.state, stop_reason=each.stop_reason)
        for each in task.descendants
        if each.parent_id == task.id and each.role is None
    ]
    conflicts = listed("conflict", [element("conflict", path=path) for path in work.conflicts]) if work else ()
    lines = [
        element("no_changes", text(task.no_changes)) if task.no_changes else "",
        *listed("file", files, len(work.files) if work else None),
        *listed("command", commands, sum(part.command_count for _, part in parts), newest=True),
        *listed("verify", _verifies(task), evidence.verify_count, newest=True),
        _reverified(work.reverified) if work and work.reverified else "",
        *listed("denied", denials, sum(part.denial_count for _, part in parts), newest=True),
        *listed("child", children),
        *attempt_elements(task),
        *listed("rung", rung_elements(task), newest=True),
        element("tree", **_tree_totals([task, *task.descendants])) if task.descendants else "",
        *listed("warning", warnings),
        _work(work, block(*conflicts)) if work else "",
        _commit(work.commit) if work and work.commit else "",
    ]
    return element("task_evidence", block(*lines) if any(lines) else None, **_counts(evidence))


def _tree_totals(tasks: Sequence[TaskView]) -> dict[str, object]:
    costs = [task.evidence.cost_usd for task in tasks]
    return {
        "tasks": len(tasks),
        "input_tokens": sum(task.evidence.input_tokens for task in tasks),
        "output_tokens": sum(task.evidence.output_tokens for task in tasks),
        "cost_usd": None if None in costs else dollars(sum(filter(None, costs))),
    }


def _counts(evidence: Evidence) -> dict[str, object]:
    return {
        "model": evidence.model and clip(evidence.model, 200),
        "turns": evidence.turns,
        "tool_calls": evidence.tool_calls,
        "failed_tool_calls": evidence.failed_tool_calls,
        "input_tokens": evidence.input_tokens,
        "cached_tokens": evidence.cached_tokens or None,
        "output_tokens": evidence.output_tokens,
        "cost_usd": dollars(evidence.cost_usd) if evidence.model else None,
        "duration_ms": evidence.duration_ms,
        "sandbox": evidence.sandbox,
        "node": clip(", ".join(evidence.nodes), 200) or None,
    }


def _files(work: Work) -> list[str]:
    applied = set(work.applied_files)
    return [
        element(
            "file",
            path=change.path,
            change=change.change,
            old_path=change.old_path,
            added=change.added,
            removed=change.removed,
            applied="true" if change.path in applied else None,
        )
        for change in work.files[:500]
    ]


def _commands(commands: Sequence[Command], by: str | None) -> list[str]:
    return [element("command", _shown(each), exit=each.exit, task=by) for each in commands]


def _verifies(task: TaskView) -> list[str]:
    """One from an earlier run says nothing of the files as they are now."""
    return [
        element(
            "verify",
            _shown(each),
            exit=each.exit,
            base_exit=each.base_exit,
            earlier_run="true" if 0 < each.run < task.runs else None,
        )
        for each in task.evidence.verifies
    ]


def _reverified(check: Reverified) -> str:
    return element("verify", text(clip(check.command, _MAX_COMMAND)), exit=check.exit, merged="true")


def _commit(commit: Commit) -> str:
    subject = text(clip(commit.subject, _MAX_COMMAND))
    return element(
        "commit", subject, id=commit.id[:12], branch=commit.branch, signed="true" if commit.is_signed else None
    )


def _shown(command: Command) -> str:
    return text(clip(command.text, _MAX_COMMAND))


def _work(work: Work, conflicts: str) -> str:
    if work.status is None:
        return ""
    content = conflicts if work.conflicts else None
    if work.isolation == "none":
        return element("in_place", content, status=work.status)
    return element(
        "worktree",
        content,
        branch=work.branch,
        base=work.base and work.base[:12],
        status=work.status,
        base_has_uncommitted_work="true" if work.base_is_dirty else None,
        folder=work.folder,
    )
