"""What a run asks of the worktree that is made for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mcp_subagents.permissions.policy import Policy
from mcp_subagents.workspace.workspace import Workspace


@dataclass(frozen=True, slots=True)
class Needs:
    policy: Policy | None = None
    """Ignored files that its `read` rules close stay out. Without one, the built-in names of secrets apply."""
    hidden: tuple[Path, ...] = ()
    """Credentials that sandboxes hide. If the checkout holds one, no copy is made of it."""
    bubblewrap: str | None = None
    """The program that commands will run under, which shows them the worktree at the checkout's own path."""
    start_early: Callable[[Workspace], None] | None = None
    """Is given a workspace without scopes as soon as its folder has a name, if its files will take long."""
