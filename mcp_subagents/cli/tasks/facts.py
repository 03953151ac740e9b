"""A task's figures and activity in few characters."""

from mcp_subagents.cli.display import counted, flat
from mcp_subagents.git.changes import Commit
from mcp_subagents.render.view import TaskView
from mcp_subagents.workspace.work import Work


def activity(task: TaskView) -> str:
    """One safe line: what a live task is doing, or how it ended."""
    if question := task.question:
        request = question.text.partition("\n")[0]
        return flat(f"needs approval for {request}" if question.kind == "permission" else f"asks: {question.text}")
    if not task.ended:
        return flat(task.progress)
    reason = task.stop_reason if task.state in ("incomplete", "error") else None
    files = changes(task.work) if task.work and task.work.status else None
    # What follows a detail's first line is a command's output or a review.
    cause = task.detail.partition("\n")[0].removesuffix(":") if reason else None
    return flat("; ".join(filter(None, [reason, files, cause])))


def state(task: TaskView) -> str:
    return f"{task.state} ({task.stop_reason})" if task.state in ("incomplete", "error") else task.state


def commit(made: Commit) -> str:
    signed = ", signed" if made.is_signed else ""
    return flat(f"{made.id[:12]} on {made.branch or 'a detached HEAD'}{signed}: {made.subject}")


def changes(work: Work) -> str:
    added = sum(file.added or 0 for file in work.files)
    removed = sum(file.removed or 0 for file in work.files)
    return f"{counted(len(work.files), 'file')} +{added} -{removed}, {work.status}"


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def compact(number: int) -> str:
    if number < 1000:
        return str(number)
    return f"{number / 1000:.1f}k" if number < 999_950 else f"{number / 1_000_000:.1f}M"


def money(amount: float | None) -> str:
    if amount is None:
        return "-"
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:.2f}"
