"""Finds the instruction files that bear on a project."""

import glob
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mcp_subagents.agents.catalog.places import project_and_parents
from mcp_subagents.agents.catalog.watched_files import Inputs
from mcp_subagents.agents.dialects.host_files import HostFiles
from mcp_subagents.agents.dialects.registry import DIALECTS, dialects_in
from mcp_subagents.agents.instructions.layout import Layout, Listed, Location
from mcp_subagents.permissions.paths import allows, denies
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import Source

MAX_FOLDERS_SURVEYED = 50_000

# What lies in these was written for work on a dependency, not on the project.
_NOT_THE_PROJECT = frozenset({".git", "node_modules", ".venv", "site-packages"})


@dataclass(frozen=True, slots=True)
class Found:
    """An instruction file that exists."""

    path: Path
    location: Location
    folder: Path
    """The folder that it is about. Its globs start there."""
    confined_to: Path | None
    """Where it may link to and import from without trust. None for the user's own files."""
    rank: int
    """Lower ranks are kept first when there is not room for all."""
    left_out: str = ""
    """Why it is not to be read, if it is not."""


@dataclass(frozen=True, slots=True)
class _Wanted:
    """A location, with the standing of the host that names it."""

    location: Location
    rank: int
    left_out: str


class Finder:
    """Lists files, weakest first. Those of hosts that are not in `sources` are listed too, as left out."""

    def __init__(self, home: Home, project: Path, sources: Sequence[Source], fault: Callable[[str, str], None]) -> None:
        """`fault` is given what could not be looked through, and why."""
        files = HostFiles(home)
        self._project = project
        self._fault = fault
        self._chain = (project_and_parents(project) or [project])[::-1]
        self.top = self._chain[0]
        self._managed: list[_Wanted] = []
        self._user: list[_Wanted] = []
        self._in_folders: list[_Wanted] = []
        self._layouts: list[Layout] = []
        for rank, dialect in enumerate(dialects_in([*sources, *DIALECTS]), 1):
            layout = dialect.instructions(files, project)
            is_read = dialect.source in ("native", *sources)
            left_out = "" if is_read else f"`{dialect.source}` is not in `sources`"
            self._managed += (_Wanted(each, 0, left_out) for each in layout.managed)
            self._user += (_Wanted(each, rank, left_out) for each in layout.user)
            self._in_folders += (_Wanted(each, rank, left_out) for each in layout.in_folders)
            if is_read:
                self._layouts.append(layout)
        # Where hosts name the same file, the one that asks least for reading it counts.
        self._in_folders.sort(key=lambda each: (bool(each.left_out), bool(each.location.unless)))

    def at_start(self) -> list[Found]:
        """The administrator's, the user's, and those of the project and the folders above it."""
        found = self._look(self._user, self._project, None)
        wanted_above = [each for each in self._in_folders if each.location.above_repository]
        for folder in reversed(self.top.parents):
            above = self._look(wanted_above, folder, folder)
            if above and _is_open_to_all(folder):
                above = [replace(each, left_out="any user can write to its folder") for each in above]
            found += above
        for folder in self._chain:
            found += self._look(self._in_folders, folder, self.top)
        listed = [each for layout in self._layouts for entry in layout.listed for each in self._listed(entry)]
        # People list another host's rules in order to have them read, whatever their headers say.
        paths = {each.path for each in listed}
        found = [each for each in found if each.path not in paths or not (each.location.applies or each.left_out)]
        found += listed
        return _each_once([*self._look(self._managed, self._project, None), *map(self._unless_excluded, found)])

    def in_subfolder(self, folder: Path) -> list[Found]:
        return _each_once([self._unless_excluded(each) for each in self._look(self._in_folders, folder, self.top)])

    def subfolders_above(self, file: Path) -> list[Path]:
        """The folders that hold `file` and were not read at the start, outermost first."""
        if not file.is_relative_to(self.top) or not _NOT_THE_PROJECT.isdisjoint(file.relative_to(self.top).parts):
            return []
        return [each for each in reversed(file.parents) if each.is_relative_to(self.top) and each not in self._chain]

    def all_subfolders(self) -> Iterator[Path]:
        """The folders below the project that may have instructions. It walks the project, so no task waits for it."""
        names = {Path(each.location.path).parts[0] for each in self._in_folders if Path(each.location.path).parts}
        for count, (folder, children, files) in enumerate(os.walk(self._project)):
            if count == MAX_FOLDERS_SURVEYED:
                self._fault(str(self._project), f"only its first {count:,} folders were searched for this list")
                return
            if count and not names.isdisjoint([*children, *files]):
                yield Path(folder)
            children[:] = sorted(name for name in children if name not in _NOT_THE_PROJECT)

    def _look(self, wanted: Sequence[_Wanted], folder: Path, confined_to: Path | None) -> list[Found]:
        found = []
        for each in wanted:
            for path in self._files_at(os.path.join(folder, each.location.path), each.location.suffixes):
                preferred = [name for name in each.location.unless if os.path.isfile(folder / name)]
                left_out = each.left_out or (f"it is only a fallback for {preferred[0]}" if preferred else "")
                found.append(Found(Path(path), each.location, folder, confined_to, each.rank, left_out))
        replacing = [each for each in found if each.location.replaces and not each.left_out]
        replaced = {each.path.with_name(each.location.replaces): each.path.name for each in replacing}
        return [
            replace(each, left_out=f"{replaced[each.path]} replaces it") if each.path in replaced else each
            for each in found
        ]

    def _files_at(self, path: str, suffixes: tuple[str, ...]) -> list[str]:
        if not suffixes:
            return [path] if os.path.isfile(path) else []
        inputs = Inputs()
        paths = inputs.files(path, suffixes)
        for folder, cause in inputs.problems:
            self._fault(folder, cause)
        return paths

    def _listed(self, listed: Listed) -> Iterator[Found]:
        if "://" in listed.pattern:
            self._fault(listed.pattern, "instructions are not fetched from the web; save them in a file")
            return
        pattern = os.path.expanduser(listed.pattern)
        is_users_own = os.path.isabs(pattern) and not listed.is_from_project
        confined_to = None if is_users_own else self.top
        for folder in self._chain:
            for path in self._matching(folder, pattern):
                yield Found(Path(os.path.normpath(path)), Location(pattern), self._project, confined_to, len(DIALECTS))

    def _matching(self, folder: Path, pattern: str) -> list[str]:
        if "\0" in pattern:
            return []
        before, spans_folders, after = pattern.partition("**")
        if not spans_folders:
            return [path for path in _glob(folder, pattern) if os.path.isfile(path)]
        # The standard library's `**` has no limit, and follows links in circles.
        return [
            path
            for root in _glob(folder, os.path.dirname(before) or ".")
            for path in self._files_at(root, ("",))
            if allows(f"glob:**{after}", [os.path.relpath(path, root)])
        ]

    def _unless_excluded(self, found: Found) -> Found:
        patterns = (pattern for layout in self._layouts for pattern in layout.excluded)
        pattern = next((each for each in patterns if denies(f"glob:{each}", [str(found.path)])), None)
        return replace(found, left_out=f"your host's settings exclude `{pattern}`") if pattern else found


def _glob(folder: Path, pattern: str) -> list[str]:
    return sorted(os.path.join(folder, path) for path in glob.glob(pattern, root_dir=folder))


def _is_open_to_all(folder: Path) -> bool:
    return sys.platform != "win32" and bool(folder.stat().st_mode & stat.S_IWOTH)


def _each_once(found: Sequence[Found]) -> list[Found]:
    first: dict[Path, Found] = {}
    for each in found:
        first.setdefault(each.path, each)
    return list(first.values())
