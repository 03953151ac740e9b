"""The system prompt, and the message that starts a run."""

import datetime
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence

from mcp_subagents.agents.definition import Definition
from mcp_subagents.agents.skills import Skill
from mcp_subagents.errors import ToolError
from mcp_subagents.messages import Image, UserMessage
from mcp_subagents.prompts import prompt
from mcp_subagents.text import scrub
from mcp_subagents.tools.toolbox import Toolbox
from mcp_subagents.workspace.workspace import Workspace

_MENTION = re.compile(r'(?<![\w@/.`])@(?:"([^"\n]{1,1000})"|([^\s"`]{1,1000}))')
_MAX_MENTIONS = 200
_MAX_ATTACHMENTS = 20

Warn = Callable[[str], None]


def system_prompt(definition: Definition, instructions: str, skills: Mapping[str, Skill], warn: Warn) -> str:
    parts = [definition.prompt.strip(), prompt("subagent")]
    for name in definition.skills:
        if (skill := skills.get(name)) and skill.model_invocable:
            parts.append(f"# Skill: {name} (its files are in {skill.folder})\n\n{skill.body.strip()}")
        else:
            warn(f"The skill {name!r} was not loaded: it was not found, or may not be given to a model.")
    return "\n\n".join(filter(None, [*parts, instructions]))


def environment(workspace: Workspace, git_status: str, notes: Sequence[str]) -> str:
    lines = [
        f"Workspace: {workspace.as_commands_see(workspace.cwd)}",
        f"Platform: {sys.platform}. Date: {datetime.date.today()}",
    ]
    if workspace.is_worktree:
        lines.append("This is your own copy of the project. Leave changes uncommitted; they are saved for you.")
    if not workspace.writable:
        lines.append("You cannot change files here.")
    elif workspace.scopes:
        lines.append(f"You may write only to: {', '.join(map(workspace.show, workspace.scopes))}")
    return "\n".join(filter(None, ["<environment>", *lines, git_status.strip(), *notes, "</environment>"]))


def without_environment(message: str) -> str:
    return message.partition("\n</environment>")[2].lstrip() if message.startswith("<environment>") else message


def has_attachments(message: str) -> bool:
    return "<attachment path=" in message


def may_mention_files(brief: str) -> bool:
    return _MENTION.search(brief) is not None


async def opening_message(surroundings: str, brief: str, toolbox: Toolbox, workspace: Workspace) -> UserMessage:
    parts: list[str] = [surroundings]
    images: list[Image] = []
    for path in _mentioned_files(brief, workspace)[:_MAX_ATTACHMENTS]:
        output = await toolbox.attach(path)
        parts.append(f"<attachment path={path!r}>\n{output.text}\n</attachment>")
        images.extend(output.images)
    kept = "\n\n".join(filter(None, [surroundings, brief]))
    return UserMessage(scrub("\n\n".join(filter(None, [*parts, brief]))), tuple(images), scrub(kept))


def _mentioned_files(brief: str, workspace: Workspace) -> list[str]:
    """An `@word` that names nothing is left alone: it is a decorator, a package scope or a person."""
    found: dict[str, None] = {}
    for quoted, bare in _MENTION.findall(brief)[:_MAX_MENTIONS]:
        for name in filter(None, (quoted, bare.rstrip(".,;:!?)]}'"))):
            try:
                if os.path.exists(workspace.locate(workspace.resolve(name))):
                    found[name] = None
            except ToolError:
                continue
    return list(found)
