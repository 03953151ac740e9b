"""Prepares what an engine works with: the run's tools, its frozen prompt, its first message and its checks."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from mcp_subagents.agents.instructions.reader import Instructions
from mcp_subagents.agents.memory import memory_folder, memory_text
from mcp_subagents.agents.skills import Skill, find_skills
from mcp_subagents.engines.base import Job
from mcp_subagents.engines.briefing import environment, may_mention_files, opening_message, system_prompt
from mcp_subagents.engines.verdicts import chosen_number, review_verdict
from mcp_subagents.errors import Denied
from mcp_subagents.events import LogEntry, Opening
from mcp_subagents.messages import UserMessage
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.prompts import prompt
from mcp_subagents.runs.admission import RunSpec
from mcp_subagents.runs.checks import Check, EndBackground, HasFiles, LastLine, ReportedStatus, StopHooks
from mcp_subagents.runs.delegation import Children
from mcp_subagents.runs.questions import Questions
from mcp_subagents.runs.recorder import Recorder, mail_text
from mcp_subagents.runs.scheduler import SlotHolder
from mcp_subagents.runs.services import Services
from mcp_subagents.runs.shells import OpenOnNode, task_shells, verify_shell
from mcp_subagents.runs.workspace import RunWorkspace
from mcp_subagents.sandbox.base import NoShell, Shell
from mcp_subagents.settings.schema import LspServer
from mcp_subagents.text import scrub
from mcp_subagents.tools.base import AnyTool, ToolContext
from mcp_subagents.tools.files.apply_patch import prefers_patches
from mcp_subagents.tools.gate import Gate
from mcp_subagents.tools.hooks.runner import Hooks
from mcp_subagents.tools.instructions import LateInstructions
from mcp_subagents.tools.lsp.servers import find_servers
from mcp_subagents.tools.lsp.tool import Lsp
from mcp_subagents.tools.mcp.pool import needs_sandbox
from mcp_subagents.tools.registry import ToolDependencies, ToolSet, assemble
from mcp_subagents.tools.sandboxed import shell_for_servers
from mcp_subagents.tools.toolbox import Toolbox, result_chars
from mcp_subagents.workspace.status import describe
from mcp_subagents.workspace.workspace import Spellings, Workspace, reading_workspace

_READER_TURNS = 50
_WRITER_TURNS = 100
_ADDED_LATER = Denied("That tool was not there when this task began.", "Start a new task.")
_NO_LANGUAGE_SERVER = Denied("This project has no language server.", "Install one, or name it under `lsp_servers`.")


@dataclass(frozen=True, slots=True)
class RunSetup:
    """What a run's sessions work with. The first message is in the log already."""

    job: Job
    first_message: UserMessage
    checks: Sequence[Check]


@dataclass(frozen=True, slots=True)
class _Resources:
    """What has to be read from disk before the tools are made."""

    gate: Gate
    skills: Mapping[str, Skill]
    instructions: LateInstructions | None
    system: str
    notes: Sequence[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunPreparer:
    """Builds a `RunSetup` in a workspace that is open and will not change."""

    spec: RunSpec
    services: Services
    run_workspace: RunWorkspace
    on_node: OpenOnNode | None
    window: int
    recorder: Recorder
    slot: SlotHolder
    questions: Questions
    children: Children

    @property
    def workspace(self) -> Workspace:
        return self.run_workspace.current

    @asynccontextmanager
    async def prepare(self) -> AsyncIterator[RunSetup]:
        """Leaving the block closes the shell and lets go of the MCP servers."""
        spec = self.spec
        definition = spec.rights.definition
        history = await self.recorder.read_log()
        for note in spec.settings.notes:
            self.recorder.warn(note)
        async with anyio.create_task_group() as group:
            status = group.start_soon(self._git_status)
            resources = await anyio.to_thread.run_sync(self._read_resources, limiter=self.services.setup_threads)
            language_servers = await self._language_servers()
        has_servers = bool(language_servers) or needs_sandbox(definition, spec.settings)
        async with (
            task_shells(
                spec,
                self.workspace,
                self.services,
                self.recorder,
                self.questions.approve,
                for_servers=has_servers,
                on_node=self.on_node,
            ) as shells,
            self._mcp_tools(shells.servers) as mcp_tools,
            self._lsp(language_servers, shells.servers) as lsp,
        ):
            shell = shells.commands
            tool_set = self._tool_set(resources, shell, mcp_tools, lsp)
            opening = await self._freeze(tool_set, resources.system, history)
            hooks = Hooks(spec.hooks, self.workspace, spec.task.id, spec.task.agent)
            toolbox = self._toolbox(tool_set, opening, resources, hooks)
            if results := self.recorder.history.results_for_open_calls():
                await self.recorder.add(*results)
                history += results
            default_turns = _READER_TURNS if definition.read_only else _WRITER_TURNS
            job = Job(
                task_id=spec.task.id,
                system=opening.system,
                tools=toolbox,
                history=history,
                options=definition.options,
                max_turns=spec.settings.max_turns or definition.max_turns or default_turns,
                recorder=self.recorder,
            )
            first_message = await self._first_message(toolbox, hooks, resources, status.return_value)
            yield RunSetup(job, first_message, self._checks(hooks, shell))

    def _read_resources(self) -> _Resources:
        rights = self.spec.rights
        definition = rights.definition
        home = self.services.home
        project = self.workspace.user_project
        found = find_skills(home, project, definition) if definition.skills or rights.grants("Skill") else {}
        skills = {name: skill for name, skill in found.items() if rights.policy.judge("skill", name).action != "deny"}
        skill_dirs = tuple(skill.folder.resolve() for skill in skills.values())
        memory = memory_folder(home, project, definition)
        gate = Gate(
            workspace=self._for_file_tools(skill_dirs, memory),
            spellings=Spellings(self.workspace),
            policy=rights.policy,
            users_policy=Policy(self.spec.settings),
            private=(home.config_dir, home.state_dir),
            agent_dirs=self.services.agent_dirs,
            skill_dirs=skill_dirs,
        )
        history = self.recorder.history
        warn = self.recorder.warn
        for_prompt = ""
        late = None
        if definition.project_instructions:
            instructions = Instructions(home, project, self.spec.settings.sources, warn)
            # Also for a task whose prompt is frozen, so that no later file repeats what that holds.
            for_prompt = instructions.for_prompt(self.window)
            late = LateInstructions(instructions, history.instructions)
        system = (
            history.opening.system if history.opening else scrub(system_prompt(definition, for_prompt, skills, warn))
        )
        notes = [prompt("memory", folder=memory, text=memory_text(memory) or "(nothing yet)")] if memory else []
        return _Resources(gate, skills, late, system, notes)

    async def _git_status(self) -> str:
        return await self.services.statuses.result(self.workspace.cwd, partial(describe, self.workspace))

    async def _language_servers(self) -> Mapping[str, LspServer]:
        rights = self.spec.rights
        if not rights.grants("Lsp") or rights.policy.denies_all("lsp"):
            return {}
        settings = self.spec.settings
        workspace = self.workspace if self.run_workspace.has_files else reading_workspace(self.workspace.user_project)
        key = (workspace.cwd, repr(settings.lsp_servers))
        return await self.services.language_servers.result(key, partial(find_servers, settings, workspace))

    def _for_file_tools(self, skill_dirs: Sequence[Path], memory: Path | None) -> Workspace:
        """Memory and skills stay where the user has them, also when the agent works in a worktree."""
        workspace = self.workspace
        outside = [folder for folder in skill_dirs if not workspace.contains(folder)]
        return replace(workspace, shared=(*workspace.shared, *outside), memory=memory)

    def _for_servers(self, shell: Shell | NoShell) -> Shell | NoShell:
        rights = self.spec.rights
        return shell_for_servers(shell, has_free_bash=rights.grants("Bash") and not rights.policy.restricts("bash"))

    @asynccontextmanager
    async def _lsp(self, servers: Mapping[str, LspServer], shell: Shell | NoShell) -> AsyncIterator[Lsp | Denied]:
        shell = self._for_servers(shell)
        if not servers:
            yield _NO_LANGUAGE_SERVER
        elif isinstance(shell, NoShell):
            yield Denied(f"A language server runs in the task's sandbox. {shell.reason}", shell.remedy)
        else:
            async with aclosing(Lsp(servers, shell)) as lsp:
                yield lsp

    @asynccontextmanager
    async def _mcp_tools(self, shell: Shell | NoShell) -> AsyncIterator[list[AnyTool]]:
        rights = self.spec.rights
        definition = rights.definition

        def is_allowed(name: str) -> bool:
            return all(above.grants(name) for above in rights.ceilings) and not rights.policy.denies_all(name)

        async with self.services.mcp_pool.tools(
            definition, self.spec.settings, self.workspace, self._for_servers(shell)
        ) as (tools, warnings):
            for warning in warnings:
                self.recorder.warn(warning)
            yield [tool for tool in tools if is_allowed(tool.spec.name)]

    def _tool_set(
        self, resources: _Resources, shell: Shell | NoShell, mcp_tools: Sequence[AnyTool], lsp: Lsp | Denied
    ) -> ToolSet:
        rights = self.spec.rights
        dependencies = ToolDependencies(
            settings=self.spec.settings,
            workspace=resources.gate.workspace,
            shell=shell,
            skills=resources.skills,
            ask=self.questions.ask,
            agent_tool=partial(self.children.tool, self.workspace),
            lsp=lsp,
        )
        tool_set = assemble(
            dependencies,
            grants=rights.grants,
            policy=rights.policy,
            read_only=rights.definition.read_only,
            patches=self._uses_patches(),
        )
        tool_set.tools.update({tool.spec.name: tool for tool in mcp_tools})
        return tool_set

    def _uses_patches(self) -> bool:
        """A task keeps the tools that it began with, whichever model goes on with it."""
        if opening := self.recorder.history.opening:
            return any(spec.name == "ApplyPatch" for spec in opening.tools)
        return prefers_patches(self.recorder.task.evidence.model or "", self.spec.settings)

    async def _freeze(self, tool_set: ToolSet, system: str, history: list[LogEntry]) -> Opening:
        """Logs a new task's prompt and tools. A task that has them already gets no further tools."""
        opening = self.recorder.history.opening
        if opening is None:
            opening = Opening(system, tuple(tool.spec for tool in tool_set.tools.values()))
            await self.recorder.add(opening)
            history.append(opening)
        for name in tool_set.tools.keys() - {spec.name for spec in opening.tools}:
            del tool_set.tools[name]
            tool_set.withheld[name] = _ADDED_LATER
        return opening

    def _toolbox(self, tool_set: ToolSet, opening: Opening, resources: _Resources, hooks: Hooks) -> Toolbox:
        gate = resources.gate
        context = ToolContext(
            workspace=gate.workspace,
            settings=self.spec.settings,
            max_chars=result_chars(self.window),
            may_read=gate.may_read,
            seen=dict(self.recorder.history.seen),
            has_read=tool_set.has("Read"),
        )
        return Toolbox(
            tool_set,
            specs=opening.tools,
            gate=gate,
            hooks=hooks,
            instructions=resources.instructions,
            context=context,
            recorder=self.recorder,
            approver=self.questions.approve,
            reacquire_slot=self.slot.reacquire,
            wait_for_files=self._wait_for_files,
        )

    async def _wait_for_files(self) -> str:
        await self.run_workspace.wait_for_files()
        return "\n".join(self.run_workspace.take_notes())

    async def _first_message(self, toolbox: Toolbox, hooks: Hooks, resources: _Resources, status: str) -> UserMessage:
        mail = await self.services.store.mail(self.spec.task.id)
        brief = mail_text(mail)
        if may_mention_files(brief):
            await self.run_workspace.wait_for_files()
        notes = [*self.run_workspace.take_notes(), *resources.notes]
        if hooks:
            started = await hooks.start()
            notes.append(started.context)
            for warning in started.warnings:
                self.recorder.warn(warning)
        if self.spec.task.verify:
            notes.append(prompt("verify", command=self.spec.task.verify))
        if self.recorder.report.is_cut:
            notes.append(prompt("was_cut"))
        surroundings = environment(self.workspace, status, notes)
        message = await opening_message(surroundings, brief, toolbox, resources.gate.workspace)
        await self.recorder.add(message, read=mail)
        return message

    def _checks(self, hooks: Hooks, shell: Shell | NoShell) -> list[Check]:
        """In the order that they run."""
        checks: list[Check] = [HasFiles(self.run_workspace.wait_for_files)]
        if isinstance(shell, Shell):
            checks.append(EndBackground(shell))
        if hooks:
            checks.append(StopHooks(hooks=hooks, workspace=self.workspace, recorder=self.recorder))
        task = self.spec.task
        if task.role == "reviewer":
            return [*checks, LastLine(review_verdict, "`verdict=approve` or `verdict=object`")]
        if task.role == "judge":
            return [*checks, LastLine(chosen_number, "`winner=N`")]
        if task.verify:
            from mcp_subagents.runs.verify import Verify

            verify = Verify(
                command=task.verify,
                get_shell=partial(verify_shell, self.spec, shell, self.questions.approve),
                spec=self.spec,
                services=self.services,
                workspace=self.run_workspace,
                recorder=self.recorder,
                max_chars=result_chars(self.window),
            )
            checks.append(verify)
        checks.append(ReportedStatus())
        if task.review:
            from mcp_subagents.runs.review import Review

            review = Review(
                agent=task.review,
                spec=self.spec,
                services=self.services,
                workspace=self.run_workspace,
                recorder=self.recorder,
                children=self.children,
                window=self.window,
            )
            checks.append(review)
        return checks
