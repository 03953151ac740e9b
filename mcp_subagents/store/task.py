"""A task's record. It is stored as JSON, so fields are only ever added, with defaults."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Literal

from mcp_subagents.events import Ending, Phase, StopReason
from mcp_subagents.settings.schema import Isolation
from mcp_subagents.text import clip, scrub

State = Literal["queued", "running", "waiting", "completed", "incomplete", "error", "cancelled"]
LIVE: tuple[State, ...] = ("queued", "running", "waiting")
Role = Literal["attempt", "reviewer", "judge"]

# No letters that are taken for digits, since people and models copy ids by hand.
_ID_CHARACTERS = "abcdefghjkmnpqrstuvwxyz23456789"
_MAX_DETAIL = 1500


@dataclass(slots=True)
class Command:
    """`exit` is None for a command that was killed or is still running."""

    text: str
    exit: int | None = None
    run: int = 0
    """For `verify`: the run that it checked."""
    base_exit: int | None = None
    """For a `verify` that failed: how it ended on the files that the task started from."""


@dataclass(slots=True)
class Escalation:
    """Another model took over. The turns and the cost are that model's, to the end of the run."""

    from_model: str
    to_model: str
    cause: StopReason
    turns: int = 0
    cost_usd: float | None = 0.0


@dataclass(frozen=True, slots=True)
class Denial:
    tool: str
    subject: str
    reason: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    kind: Literal["permission", "question"]
    text: str
    agent: str


@dataclass(frozen=True, slots=True)
class Answer:
    """A person's reply. `approved` settles a permission and `text` a question."""

    question_id: str
    approved: bool = False
    text: str = ""


@dataclass(slots=True)
class Evidence:
    """What the server saw happen, added up over all runs. The lists are capped; the counts are not."""

    model: str | None = None
    sandbox: str | None = None
    nodes: list[str] = field(default_factory=list)
    """The cluster's nodes that its commands were given, in order."""
    turns: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    duration_ms: int = 0
    questions: int = 0
    children: int = 0
    commands: list[Command] = field(default_factory=list)
    command_count: int = 0
    verifies: list[Command] = field(default_factory=list)
    verify_count: int = 0
    denials: list[Denial] = field(default_factory=list)
    denial_count: int = 0
    warnings: list[str] = field(default_factory=list)
    escalations: list[Escalation] = field(default_factory=list)
    edited: dict[str, str] = field(default_factory=dict)
    """For a child, which has no workspace of its own: each file that it wrote with a tool, and how."""


@dataclass(slots=True)
class Task:
    id: str
    agent: str
    description: str
    project: str
    started: float
    parent_id: str | None = None
    forked_from: str | None = None
    depth: int = 1
    role: Role | None = None
    """For a task that the server started on its parent's behalf, rather than an agent."""
    is_writing_child: bool = False

    isolation: Isolation | None = None
    """None for a task that only reads, or that works in its parent's workspace."""
    write_scopes: tuple[str, ...] = ()
    verify: str | None = None
    review: str | None = None
    attempts: int = 0
    attempt_models: tuple[str, ...] = ()
    winner: str | None = None
    """The attempt whose work and history this task has taken over."""
    model: str | None = None
    """As the call asked for it. The one that was used is in the evidence."""
    caller_projects: tuple[str, ...] = ()
    """The projects of whoever started the latest run. They decide which agents there are."""
    can_ask: bool = False
    """Whether that caller can put a permission to a person."""
    detached: bool = False
    """Whether the latest run takes place in a process of its own, which outlives that caller."""

    runs: int = 1
    state: State = "queued"
    updated: float = 0.0
    phase: Phase = Phase.NONE
    step: str = ""
    question: Question | None = None
    stop_reason: StopReason | None = None
    detail: str = ""
    report: str = ""
    unread_messages: int = 0
    left_unchanged: bool = False
    """The latest run was a continuation, and changed nothing."""
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def ended(self) -> bool:
        return self.state not in LIVE

    @property
    def awaits_winner(self) -> bool:
        """Whether its attempts still do its work."""
        return bool(self.attempts) and self.winner is None

    @property
    def is_child(self) -> bool:
        """Whether it works in its parent's workspace. An attempt has a parent too, but a worktree of its own."""
        return self.parent_id is not None and self.role != "attempt"


def new_id() -> str:
    return "".join(secrets.choice(_ID_CHARACTERS) for _ in range(8))


def end_state(reason: StopReason) -> State:
    if reason == "done":
        return "completed"
    if reason == "cancelled":
        return "cancelled"
    return "error" if reason in ("provider", "refusal", "empty", "workspace", "internal") else "incomplete"


def ended_task(task: Task, ending: Ending) -> Task:
    return replace(
        task,
        state=end_state(ending.reason),
        stop_reason=ending.reason,
        detail=clip(scrub(ending.detail), _MAX_DETAIL),
        phase=Phase.NONE,
        step="",
        question=None,
    )
