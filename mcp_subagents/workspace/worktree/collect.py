"""Turns a worktree into a git tree of the agent's work, and accounts for everything else in the folder.

A folder may be removed only once everything in it is in the work, was provided by us, or is named in the result. So
the files come from an inventory of our own, each is given a kind, and the tree is compared with the folder afterwards.
Whatever cannot be accounted for is an error, which keeps the folder.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.command import Git, joined, split
from mcp_subagents.git.trees import (
    STRICT_STATUS,
    SUBMODULE,
    Caps,
    IndexEntry,
    TreeEntry,
    copy_index,
    ignored,
    index_entries,
    set_entries,
    stale_files,
    with_filter,
    within_caps,
)
from mcp_subagents.util.files import is_in_folders, is_real_folder, listing, signature
from mcp_subagents.workspace.disk import extended, usual_mode
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.worktree.aside import Aside
from mcp_subagents.workspace.worktree.classify import Classifier, Kind
from mcp_subagents.workspace.worktree.contents import (
    Contents,
    WriteLog,
    handed_over_at,
    index_file,
    load_contents,
    store_contents,
)
from mcp_subagents.workspace.worktree.inventory import Inventory, take_inventory
from mcp_subagents.workspace.worktree.modes import ModeChanges, folders_of, mode_changes

# The caps on a user's untracked files may be set very low. That must not stop an agent's work from being saved.
_LOWEST_CAPS = Caps(20_000, 500)


@dataclass(frozen=True, slots=True)
class Collected:
    tree: str
    modes: dict[str, int] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)
    """The files that the run wrote, even if they are now as they were."""


@dataclass(slots=True)
class _Survey:
    """A worktree's files by kind, and how they differ from the index that it was handed over with."""

    inventory: Inventory
    classifier: Classifier
    tracked: dict[str, IndexEntry]
    kinds: defaultdict[Kind, set[str]] = field(default_factory=lambda: defaultdict(set))
    changed: set[str] = field(default_factory=set)
    new: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    moved_sealed: dict[str, str] = field(default_factory=dict)
    """The old path of each sealed file that was renamed, by its new one."""
    over_caps: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def set_aside(self, paths: set[str]) -> None:
        self.new -= paths
        self.kinds[Kind.WORK] -= paths
        self.kinds[Kind.SET_ASIDE] |= paths


class WorkCollector:
    """Reads the worktree of one task. `objects` is git in the user's repository, which gets the tree."""

    def __init__(self, records: Records, record: Record) -> None:
        self._records = records
        self._record = record
        self._folder = records.folder(record.task_id)
        self._contents = load_contents(records, record.task_id)
        self._log = WriteLog(records, record.task_id, self._contents.not_work)
        self._usual_mode = usual_mode(records.run_data(record.task_id))

    @property
    def is_before_agent(self) -> bool:
        """Whether every change so far may be the setup command's."""
        return self._contents.setting_up and not self._log.has_acted()

    def note_setup(self, objects: Git) -> None:
        """Records that what is in the folder now is not the agent's work."""
        contents = self._contents
        with self._git(objects) as git:
            survey = self._survey(git)
            edited = survey.changed.intersection(split(git.run("ls-files", "-z", "--modified")))
        unsealed = survey.kinds[Kind.SET_ASIDE].difference(contents.restored)
        paths = {*edited, *survey.new, *survey.deleted, *survey.over_caps, *unsealed}
        contents.setup = {path: signature(self._folder / path) for path in paths}
        contents.setup_ignored = sorted(survey.kinds[Kind.IGNORED] | survey.kinds[Kind.HISTORY])
        contents.folders += set(survey.inventory.empty_folders).difference(self._record.current.folders)
        contents.setting_up = False
        store_contents(self._records, self._record.task_id, contents)

    def peek(self, objects: Git) -> Collected:
        """The work so far, of a run that is going on or cannot be saved. Nothing is checked or kept."""
        with self._git(objects) as git:
            survey = self._survey(git)
            tree = self._write_tree(git, survey)
        return Collected(tree, self._mode_changes(survey).narrowed, self._empty_folders(survey))

    def save(self, objects: Git) -> Collected:
        """The work, with warnings that name whatever else is in the folder. Raises if something would be lost."""
        if self.is_before_agent:
            self.note_setup(objects)
        with self._git(objects) as git:
            survey = self._survey(git)
            if survey.over_caps:
                raise WorkspaceError(
                    f"New files are over the caps ({_caps(self._contents)}): {listing(survey.over_caps)}. "
                    "Delete or ignore them there."
                )
            if survey.unreadable:
                raise WorkspaceError(f"These cannot be read: {listing(survey.unreadable)}.")
            tree = self._write_tree(git, survey)
            _compare_with_folder(git, survey)
        aside = Aside(self._records, self._record)
        aside.keep(survey.kinds[Kind.SET_ASIDE], self._contents.restored)
        modes = self._mode_changes(survey)
        warnings = self._warnings(survey, modes, aside)
        return Collected(tree, modes.narrowed, self._empty_folders(survey), warnings, survey.changed | survey.new)

    @contextmanager
    def _git(self, objects: Git) -> Iterator[Git]:
        """Git in the folder. The repository's settings describe the user's disk, and may make git miss changes."""
        index = index_file(self._records, self._record.task_id)
        if not is_real_folder(self._folder) or not index.is_file():
            raise WorkspaceError(f"{self._folder} is no longer the worktree that was made there.")
        strict = {**STRICT_STATUS, "core.fileMode": "false" if self._usual_mode is None else "true"}
        inside = replace(objects, cwd=self._folder, work_tree=self._folder).with_settings(strict)
        with self._records.scratch(self._record.task_id) as scratch:
            yield copy_index(inside, index, scratch / "index")

    def _survey(self, git: Git) -> _Survey:
        tracked = {entry.path: entry for entry in index_entries(git) if entry.mode != SUBMODULE}
        ignored_paths = [path.rstrip("/") for path in ignored(git)]
        classifier = Classifier(self._folder, self._contents, self._log, tracked, ignored_paths)
        handed_over_ns = handed_over_at(self._records, self._record.task_id)
        inventory = take_inventory(self._folder, handed_over_ns, classifier.should_enter)
        survey = _Survey(inventory, classifier, tracked, unreadable=list(inventory.unreadable))
        for path in (*inventory.files, *inventory.passed_over):
            survey.kinds[classifier.classify(path)].add(path)

        _distrust_touched(git, survey)
        stale = stale_files(git)
        survey.changed = survey.kinds[Kind.WORK] & stale.keys()
        new, survey.over_caps = within_caps(
            extended(self._folder), sorted(survey.kinds[Kind.WORK] - tracked.keys()), _caps(self._contents)
        )
        survey.new = set(new)
        survey.set_aside(set(with_filter(git, new, self._contents.not_work.sealed_filters)))
        self._find_deleted(survey, stale)
        self._follow_sealed_moves(survey)
        unreadable = {path for path in survey.new | survey.changed if not self._can_read(path)}
        survey.unreadable += unreadable
        survey.new -= unreadable
        survey.changed -= unreadable
        return survey

    def _find_deleted(self, survey: _Survey, stale: dict[str, str]) -> None:
        """A file that is not in the inventory is deleted only if git, or what has taken its place, agrees."""
        inventory = survey.inventory
        missing = survey.tracked.keys() - inventory.files.keys()
        if not missing:
            return
        replaced = {*inventory.folders, *inventory.passed_over, *inventory.special}
        # On a disk that ignores letter case, git still finds a file by its name from before a rename.
        spellings = {path.casefold(): path for path in inventory.files}
        for path in missing:
            if survey.tracked[path].is_sparse or survey.classifier.is_as_setup_left_it(path):
                continue
            other_spelling = spellings.get(path.casefold())
            if stale.get(path) == "D" or path in replaced or other_spelling in survey.new:
                survey.deleted.add(path)
            elif other_spelling is None and not is_in_folders(path, inventory.unreadable):
                survey.unreadable.append(path)

    def _follow_sealed_moves(self, survey: _Survey) -> None:
        """A tracked file can be renamed in the tree without reading it, if it has not changed."""
        edited = self._log.signatures()
        for path in list(survey.kinds[Kind.SET_ASIDE]):
            if source := survey.classifier.sealed_source(path):
                survey.moved_sealed[path] = source
                if source in survey.tracked and source not in edited:
                    survey.kinds[Kind.SET_ASIDE].remove(path)

    def _write_tree(self, git: Git, survey: _Survey) -> str:
        """`git add` is not used: it runs git inside nested repositories."""
        # Otherwise git would file `A/new` under a folder `a` that it knows already.
        git = git.with_settings({"core.ignorecase": "false"})
        if survey.deleted:
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=joined(survey.deleted))
        renames = {new: old for new, old in survey.moved_sealed.items() if new not in survey.kinds[Kind.SET_ASIDE]}
        set_entries(git, (TreeEntry(*survey.tracked[old][:2], new) for new, old in renames.items()))
        if paths := sorted(survey.changed | survey.new):
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=joined(paths))
        return git.text("write-tree")

    def _can_read(self, path: str) -> bool:
        file = extended(self._folder) / path
        return os.access(file, os.R_OK) or file.is_symlink()

    def _mode_changes(self, survey: _Survey) -> ModeChanges:
        if self._usual_mode is None:
            return ModeChanges()
        inventory = survey.inventory
        work = survey.kinds[Kind.WORK]
        found = {path: inventory.files[path] for path in work}
        folders = folders_of(work | {f"{path}/" for path in self._empty_folders(survey)})
        found |= {path: inventory.folders[path] for path in folders}
        return mode_changes(found, self._contents.modes, self._usual_mode)

    def _empty_folders(self, survey: _Survey) -> list[str]:
        ours = folders_of([f"{path}/" for path in self._contents.folders])
        found = set(survey.inventory.empty_folders) - ours
        return sorted(path for path in found if survey.classifier.classify(path) is Kind.WORK and _is_plain(path))

    def _warnings(self, survey: _Survey, modes: ModeChanges, aside: Aside) -> list[str]:
        inventory = survey.inventory
        sealed = self._contents.not_work.sealed.keys()
        deleted_copies = sealed - inventory.files.keys() - survey.tracked.keys() - set(survey.moved_sealed.values())
        left_out = [path for path in inventory.empty_folders if not _is_plain(path)] + inventory.special
        groups = {
            f"These cannot be part of the work, so they are kept in {aside.folder} and not applied": (
                survey.kinds[Kind.SET_ASIDE]
            ),
            "These copies of your files were deleted, which is not applied": [
                path for path in deleted_copies if not survey.classifier.is_as_setup_left_it(path)
            ],
            "Nested repositories were saved as plain files, without history": [
                path.removesuffix("/.git") for path in survey.kinds[Kind.HISTORY]
            ],
            "Ignored files that commands made are not part of the work": [
                path if path in inventory.files else f"{path}/" for path in survey.kinds[Kind.IGNORED]
            ],
            "Pipes, sockets and folders that git reserves were not saved": [
                path for path in left_out if survey.classifier.classify(path) is not Kind.PROVIDED
            ],
            "These were opened to more users, which is not applied": modes.widened,
        }
        return [f"{what}: {listing(paths)}." for what, paths in groups.items() if paths]


def _distrust_touched(git: Git, survey: _Survey) -> None:
    """Git compares times in whole seconds, so it can miss an early edit that keeps a file's size and time."""
    paths = survey.inventory.touched & survey.kinds[Kind.WORK] & survey.tracked.keys()
    entries = (survey.tracked[path] for path in paths)
    set_entries(git, (TreeEntry(entry.mode, entry.object, entry.path) for entry in entries if not entry.is_sparse))


def _compare_with_folder(git: Git, survey: _Survey) -> None:
    """Checks that the index, from which the tree was written, has each file of the work as it is on disk."""
    saved = set(split(git.run("ls-files", "-z")))
    # Git passes over names such as `.GIT/config` and `git~1`.
    survey.set_aside(survey.new - saved)
    work = survey.kinds[Kind.WORK]
    if differing := (work - saved) | (work & stale_files(git).keys()):
        raise WorkspaceError(f"These changed while they were being saved: {listing(differing)}.")


def _is_plain(path: str) -> bool:
    """False if some disk would take a part of `path` for `.git`, whose content git may run."""
    names = (name.casefold().partition(":")[0].rstrip(". ") for name in path.replace("\\", "/").split("/"))
    return not any(name in (".git", "git~1") for name in names)


def _caps(contents: Contents) -> Caps:
    return Caps(max(contents.caps[0], _LOWEST_CAPS.files), max(contents.caps[1], _LOWEST_CAPS.megabytes))
