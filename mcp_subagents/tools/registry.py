"""Which inner tools a run gets, and why it does not get the others."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from mcp_subagents.agents.load.tool_names import PERMISSION_KEYS
from mcp_subagents.agents.skills import Skill
from mcp_subagents.errors import Denied
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.sandbox.base import NoShell, Shell
from mcp_subagents.settings.schema import Settings
from mcp_subagents.tools.agent import Agent
from mcp_subagents.tools.ask import AskUserQuestion
from mcp_subagents.tools.base import AnyTool
from mcp_subagents.tools.bash import Bash
from mcp_subagents.tools.files.apply_patch import ApplyPatch
from mcp_subagents.tools.files.edit import Edit
from mcp_subagents.tools.files.read import Read
from mcp_subagents.tools.files.write import Write
from mcp_subagents.tools.git_diff import GitDiff
from mcp_subagents.tools.git_log import GitLog
from mcp_subagents.tools.lsp.tool import CheckedEdit, Lsp
from mcp_subagents.tools.search.glob import Glob
from mcp_subagents.tools.search.grep import Grep
from mcp_subagents.tools.search.list import List
from mcp_subagents.tools.skill import SkillTool
from mcp_subagents.tools.todo import TodoWrite
from mcp_subagents.tools.web.fetch import WebFetch
from mcp_subagents.tools.web.search import WebSearch
from mcp_subagents.workspace.workspace import Workspace

_WITHOUT_DEPENDENCIES: dict[str, Callable[[], AnyTool]] = {
    "Read": Read,
    "Glob": Glob,
    "Grep": Grep,
    "List": List,
    "Edit": Edit,
    "Write": Write,
    "WebFetch": WebFetch,
    "TodoWrite": TodoWrite,
}
_FOR_MEMORY = ("Read", "Edit", "Write")
_EDITING = ("Edit", "Write")


@dataclass(slots=True)
class ToolSet:
    """A run's tools by name, and the reason for each that it lacks."""

    policy: Policy
    tools: dict[str, AnyTool] = field(default_factory=dict)
    not_granted: list[str] = field(default_factory=list)
    withheld: dict[str, Denied] = field(default_factory=dict)
    """Those that the agent is granted and still cannot have."""
    memory_only: set[str] = field(default_factory=set)
    """Those that the agent has only in order to keep its memory."""

    def has(self, name: str) -> bool:
        """Whether the agent has the tool for more than its memory."""
        return name in self.tools and name not in self.memory_only

    @property
    def known_names(self) -> list[str]:
        return [*self.tools, *self.withheld, *self.not_granted]

    def why_lacking(self, name: str) -> Denied | None:
        """For a name that is not in `tools`. None if there is no such tool."""
        if name not in self.not_granted:
            return self.withheld.get(name)
        unlisted = Denied(f"This agent does not have {name}.", f"Add {name} to its `tools`, and to any parent's.")
        return _closed(name, self.policy) or unlisted


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolDependencies:
    """What some tools are made from."""

    settings: Settings
    workspace: Workspace
    shell: Shell | NoShell
    skills: Mapping[str, Skill]
    ask: Callable[[str], Awaitable[str]]
    agent_tool: Callable[[], Agent | Denied]
    lsp: Lsp | Denied


def assemble(
    dependencies: ToolDependencies, *, grants: Callable[[str], bool], policy: Policy, read_only: bool, patches: bool
) -> ToolSet:
    """`patches`: the model is to have ApplyPatch in place of Edit and Write."""
    tool_set = ToolSet(policy)
    for name in PERMISSION_KEYS:
        tool = _unless_withheld(name, dependencies, policy, read_only) if grants(name) else None
        if tool is not None and not isinstance(tool, Denied):
            tool_set.tools[name] = tool
        elif dependencies.workspace.memory and name in _FOR_MEMORY:
            tool_set.tools[name] = _WITHOUT_DEPENDENCIES[name]()
            tool_set.memory_only.add(name)
        elif tool is not None:
            tool_set.withheld[name] = tool
        else:
            tool_set.not_granted.append(name)
        if isinstance(tool, Bash):
            tool_set.tools[tool.output_tool.spec.name] = tool.output_tool
    if patches:
        _use_patches(tool_set)
    if isinstance(lsp := tool_set.tools.get("Lsp"), Lsp):
        for name in tool_set.tools.keys() & {*_EDITING, "ApplyPatch"}:
            tool_set.tools[name] = CheckedEdit(tool_set.tools[name], lsp)
    return tool_set


def _use_patches(tool_set: ToolSet) -> None:
    """A patch can do all that Edit and Write can, so an agent that has only one of them keeps it."""
    if not all(map(tool_set.has, _EDITING)):
        lacking = (name for name in _EDITING if name not in tool_set.tools)
        lacks_one = Denied("ApplyPatch needs both Edit and Write.", "Add both to the agent's `tools`.")
        tool_set.withheld["ApplyPatch"] = next(filter(None, map(tool_set.why_lacking, lacking)), lacks_one)
        return
    for name in _EDITING:
        del tool_set.tools[name]
    tool_set.tools["ApplyPatch"] = ApplyPatch()


def _closed(name: str, policy: Policy) -> Denied | None:
    closure = policy.closure(PERMISSION_KEYS[name])
    return Denied(closure.reason, closure.remedy) if closure else None


def _unless_withheld(name: str, dependencies: ToolDependencies, policy: Policy, read_only: bool) -> AnyTool | Denied:
    key = PERMISSION_KEYS[name]
    if policy.denies_all(key) and (closed := _closed(name, policy)):
        return closed
    if read_only and key == "edit":
        return Denied("This agent is read-only.", "Use an agent that can write.")
    return _make(name, dependencies)


def _make(name: str, dependencies: ToolDependencies) -> AnyTool | Denied:
    match name:
        case "Agent":
            return dependencies.agent_tool()
        case "AskUserQuestion":
            return AskUserQuestion(dependencies.ask)
        case "Bash":
            shell = dependencies.shell
            return Denied(shell.reason, shell.remedy) if isinstance(shell, NoShell) else Bash(shell)
        case "GitDiff" | "GitLog":
            if not dependencies.workspace.git_dirs:
                return Denied("The project is not in a git repository.", "Run `git init`.")
            return GitDiff() if name == "GitDiff" else GitLog()
        case "Lsp":
            return dependencies.lsp
        case "Skill":
            if not any(skill.model_invocable for skill in dependencies.skills.values()):
                return Denied("There are no skills.", "Add a SKILL.md folder.")
            return SkillTool(dependencies.skills)
        case "WebSearch":
            if dependencies.settings.web_search is None:
                return Denied("No search back end is set.", "Set `web_search`.")
            return WebSearch()
    return _WITHOUT_DEPENDENCIES[name]()
