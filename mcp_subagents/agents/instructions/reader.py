"""Reads a project's instruction files: those for the system prompt at once, the others when they are needed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcp_subagents.agents.catalog.consent import RUN_TRUST, Consent
from mcp_subagents.agents.catalog.places import AgentFolder
from mcp_subagents.agents.catalog.watched_files import Inputs
from mcp_subagents.agents.instructions.finder import Finder, Found
from mcp_subagents.agents.instructions.imports import Importer, without_comments
from mcp_subagents.agents.instructions.layout import Always, Applies, ForPaths, Never, OnRequest
from mcp_subagents.agents.parse.fields import Fields
from mcp_subagents.agents.parse.frontmatter import Markdown, split_markdown
from mcp_subagents.errors import DefinitionError
from mcp_subagents.permissions.paths import is_secret
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.projects import abbreviate
from mcp_subagents.settings.schema import Source
from mcp_subagents.settings.trust import Ask, Trust
from mcp_subagents.text import clip_middle, one_line
from mcp_subagents.util.text_files import read_text

MAX_CHARS = 64_000
MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_FILES_IN_A_FOLDER = 1000

_SHORTEST_EXCERPT = 300
_MAX_DESCRIPTION = 300


@dataclass(frozen=True, slots=True)
class Instruction:
    """An instruction file as it was read, before its imports."""

    found: Found
    name: str
    applies: Applies
    body: str


@dataclass(frozen=True, slots=True)
class Section:
    """Text for the model, from the file of this name."""

    name: str
    text: str
    rank: int


@dataclass(frozen=True, slots=True)
class FileUse:
    """What becomes of one file."""

    name: str
    is_given: bool
    note: str
    """When an agent gets it, or why none does."""


class Instructions:
    """Gives one task its instructions, each once, from the user's own checkout. Every method blocks."""

    def __init__(
        self, home: Home, project: Path, sources: Sequence[Source], warn: Callable[[str], None] = lambda _: None
    ) -> None:
        """`warn` hears of what is left out or cut against its author's intent."""
        self._project = project
        self._warn = warn
        self._consent = Consent(Trust(home), Inputs())
        self._uses: dict[str, FileUse] = {}
        self._finder = Finder(home, project, sources, self._fault)
        self._importer = Importer(self._name, self._fault)
        self._bodies: dict[tuple[Path, Applies, str], str] = {}
        self._texts: dict[Path, str] = {}
        self._subfolders: dict[Path, list[Instruction]] = {}
        self._at_start = self._read_all(self._finder.at_start(), "from the start")

    def for_prompt(self, limit: int = MAX_CHARS) -> str:
        """The files that always apply, and a list of those that the agent may ask for."""
        sections = []
        for each in self._at_start:
            if isinstance(each.applies, Always) and (text := self.text_of(each)):
                title = "Project instructions" if each.found.confined_to else "General instructions"
                sections.append(Section(each.name, f"# {title} ({each.name})\n\n{text}", each.found.rank))
        offers = [each for each in self._at_start if isinstance(each.applies, OnRequest)]
        if offers:
            text = "# Further instructions\n\n" + "\n".join(map(self.text_of, offers))
            sections.append(Section("The list of further instructions", text, max(each.found.rank for each in offers)))
        return "\n\n".join(section.text for section in self.fit(sections, min(limit, MAX_CHARS)))

    def near(self, file: Path) -> list[Instruction]:
        """Those that were not in the prompt and may cover `file`. The caller tests the globs."""
        nearby = [each for each in self._at_start if isinstance(each.applies, ForPaths)]
        for folder in self._finder.subfolders_above(file):
            nearby += self._in_subfolder(folder)
        return [each for each in nearby if file.is_relative_to(each.found.folder)]

    def text_of(self, instruction: Instruction) -> str:
        """With its imports. Empty if the agent has been given the same text already."""
        path = instruction.found.path
        if path not in self._texts:
            self._texts[path] = self._expand(instruction)
        return self._texts[path]

    def fit(self, sections: Sequence[Section], limit: int) -> list[Section]:
        """As much as fits in `limit` characters, in the same order."""
        kept: dict[str, Section] = {}
        room = limit
        for section in sorted(sections, key=lambda each: each.rank):
            if len(section.text) > room:
                reason = f"the instructions exceed {limit:,} characters"
                if room < _SHORTEST_EXCERPT:
                    self._fault(section.name, reason)
                    continue
                self._warn(f"{section.name} was cut to {room:,} characters: {reason}.")
                self._uses[section.name] = FileUse(section.name, True, f"cut to {room:,} characters: {reason}")
            kept[section.name] = Section(section.name, clip_middle(section.text, room), section.rank)
            room -= len(kept[section.name].text)
        return [kept[section.name] for section in sections if section.name in kept]

    def survey(self) -> list[FileUse]:
        """What becomes of every instruction file, those in subfolders included."""
        self.for_prompt()
        later = [each for each in self._at_start if isinstance(each.applies, ForPaths)]
        for folder in self._finder.all_subfolders():
            later += self._in_subfolder(folder)
        for each in later:
            self.text_of(each)
        return list(self._uses.values())

    @property
    def asks(self) -> list[tuple[Path, Ask]]:
        """What the files read so far need trust for, whether they have it or not."""
        return list(self._consent.answers)

    def _in_subfolder(self, folder: Path) -> list[Instruction]:
        if folder not in self._subfolders:
            when = f"with the first file under {self._name(folder)}/"
            self._subfolders[folder] = self._read_all(self._finder.in_subfolder(folder), when)
        return self._subfolders[folder]

    def _read_all(self, files: Sequence[Found], when: str) -> list[Instruction]:
        if len(files) > MAX_FILES_IN_A_FOLDER:
            first = self._name(files[MAX_FILES_IN_A_FOLDER].path)
            self._fault(f"{first}, and each file after it,", f"there are more than {MAX_FILES_IN_A_FOLDER:,}")
        instructions = []
        for found in files[:MAX_FILES_IN_A_FOLDER]:
            instruction = self._read(found)
            if instruction is None:
                continue
            self._uses.setdefault(instruction.name, _use_of(instruction, when))
            if not isinstance(instruction.applies, Never):
                instructions.append(instruction)
        return instructions

    def _read(self, found: Found) -> Instruction | None:
        name = self._name(found.path)
        if found.left_out:
            return Instruction(found, name, Never(found.left_out), "")
        text = self._text(found.path, found)
        if not text:
            return None
        if found.location.applies is None:
            return Instruction(found, name, Always(), text)
        try:
            markdown = split_markdown(text) or Markdown({}, text)
            applies = found.location.applies(Fields(markdown.header, text))
        except DefinitionError as error:
            self._fault(name, error.cause)
            return None
        if isinstance(applies, OnRequest) and found.confined_to is None:
            applies = Never("it is to be read on request, and is outside the agent's workspace")
        return Instruction(found, name, applies, markdown.body)

    def _expand(self, instruction: Instruction) -> str:
        found = instruction.found
        name = instruction.name
        if isinstance(instruction.applies, OnRequest):
            subject = one_line(instruction.applies.description, _MAX_DESCRIPTION)
            return f"- Read {name} if this bears on your task: {subject}"
        if original := self._original_of(instruction):
            self._uses[name] = FileUse(name, False, f"it is the same as {original}")
            return ""
        if self._importer.has_read(found.path):
            return ""
        self._bodies[found.folder, instruction.applies, instruction.body] = name

        def read(path: Path) -> str | None:
            text = self._text(path, found)
            if text:
                self._uses[self._name(path)] = FileUse(self._name(path), True, f"imported by {name}")
            return text and visible(text)

        def visible(text: str) -> str:
            return without_comments(text) if found.location.hides_comments else text

        return self._importer.expand(visible(instruction.body), found.path, read).strip()

    def _original_of(self, instruction: Instruction) -> str | None:
        """A file with the same text that covers as much. Projects keep a copy under each host's name for it."""
        folder = instruction.found.folder
        wider = [(each, Always()) for each in (folder, *folder.parents, self._project)]
        names = (self._bodies.get((*scope, instruction.body)) for scope in [(folder, instruction.applies), *wider])
        return next(filter(None, names), None)

    def _text(self, path: Path, found: Found) -> str | None:
        """The text of `found`, or of a file that it imports. None if that may not or cannot be read."""
        real = Path(os.path.realpath(path))
        try:
            self._check_access(real, found)
            return read_text(real, MAX_FILE_BYTES, among=None).strip()
        except ValueError as error:
            self._fault(self._name(path), str(error))
            return None

    def _check_access(self, real: Path, found: Found) -> None:
        """A cloned repository must not get other files sent to the provider by linking to them or importing them."""
        if is_secret(real.as_posix()) or ".git" in (part.lower() for part in real.parts):
            raise ValueError("it leads to a secret or into .git")
        if found.confined_to is None or real.is_relative_to(found.confined_to):
            return
        place = AgentFolder(str(found.folder), "project", "native", self._finder.top)
        if not self._consent.allows(place, str(found.path), "file", f"read {real}"):
            raise ValueError(f"it leads outside the repository; {RUN_TRUST}")

    def _fault(self, name: str, reason: str) -> None:
        self._uses[name] = FileUse(name, False, reason)
        self._warn(f"{name} was left out of the instructions: {reason}.")

    def _name(self, path: Path) -> str:
        """As the agent would name it to a tool."""
        path = Path(os.path.normpath(path))
        if path.is_relative_to(self._finder.top):
            return Path(os.path.relpath(path, self._project)).as_posix()
        return abbreviate(path)


def _use_of(instruction: Instruction, when: str) -> FileUse:
    name = instruction.name
    match instruction.applies:
        case Always():
            return FileUse(name, True, when)
        case ForPaths(globs):
            return FileUse(name, True, f"with the first file that matches {', '.join(globs)}")
        case OnRequest():
            return FileUse(name, True, "by its description, for the agent to read if it needs to")
        case Never(reason):
            return FileUse(name, False, reason)
