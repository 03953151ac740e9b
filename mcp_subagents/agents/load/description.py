"""Reads all of a definition that has no bearing on its rights."""

from typing import cast

from mcp_subagents.agents.definition import Definition, MemoryScope
from mcp_subagents.agents.dialects.registry import dialects_of
from mcp_subagents.agents.load.model_options import read_models, read_options
from mcp_subagents.agents.parse.documents import PROMPT_KEYS, Document
from mcp_subagents.agents.parse.fields import Fields, as_flag
from mcp_subagents.settings.schema import Isolation
from mcp_subagents.text import replace_surrogates


def describe(document: Document, notes: list[str]) -> Definition:
    fields = document.fields
    dialects = dialects_of(document.place, document.path, fields)
    prompt = document.body or fields.text(*PROMPT_KEYS)
    for dialect in dialects:
        prompt = dialect.fill_in(prompt, document.place)
    sends_unknown_keys = any(dialect.sends_unknown_keys for dialect in dialects)
    description = _description(fields)
    if not description:
        notes.append("it has no `description`, which is what a host's model chooses an agent by")
        description = next((line.strip("#* ") for line in prompt[:1000].split("\n") if line.strip("#* ")), "")
    models, variant = read_models(fields)
    minutes = fields.number("timeoutmins")
    return Definition(
        name=document.name,
        description=replace_surrogates(description or document.name),
        prompt=replace_surrogates(prompt or description),
        path=document.path,
        level=document.place.level,
        source=document.place.source,
        aliases=tuple(dict.fromkeys((*fields.names("aliases"), *document.aliases))),
        models=models,
        options=read_options(fields, variant, notes, sends_unknown_keys=sends_unknown_keys),
        max_turns=fields.count("maxturns", "steps", "maxsteps"),
        timeout_seconds=fields.number("timeoutseconds") or (minutes * 60 if minutes else None),
        background=bool(fields.flag("background", "isbackground")),
        isolation=cast("Isolation | None", fields.choice("isolation", "worktree", "none")),
        verify=fields.text("verify") or None,
        review=_reviewer(fields, notes),
        escalate_model=fields.text("escalatemodel") or None,
        initial_prompt=replace_surrogates(fields.text("initialprompt")),
        project_instructions=not fields.flag("omitclaudemd", "omitmarkdown")
        and fields.flag("projectinstructions", "includecustominstructions") is not False,
        skills=() if isinstance(fields.get("skills"), dict) else fields.names("skills"),
        memory=_memory(fields, notes),
        user_invocable=fields.flag("userinvocable", "userinvokable") is not False,
    )


def _description(fields: Fields) -> str:
    value = fields.get("description")
    # Unquoted text in brackets, or lines that happen to parse as a list or a map.
    if isinstance(value, dict):
        return "\n".join(key if item is None else f"{key}: {item}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else fields.text("description")


def _reviewer(fields: Fields, notes: list[str]) -> str | None:
    value = fields.get("review")
    if isinstance(value, dict | list) or as_flag(value):
        notes.append("`review` is left out; it must name a read-only agent, such as code-review")
        return None
    return None if as_flag(value) is False else fields.text("review") or None


def _memory(fields: Fields, notes: list[str]) -> MemoryScope | None:
    scope = str(fields.get("memory")).lower()
    if scope in ("user", "project", "local"):
        return cast(MemoryScope, scope)
    if scope != "none" and as_flag(scope) is not False:
        notes.append("`memory` is left out; it must be user, project or local")
    return None
