"""What a worktree held when it was handed to the agent, and which of its files the file tools have written since."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.util.files import (
    append_line,
    changed_at,
    is_in_folders,
    read_json,
    read_lines,
    signature,
    write_json,
)
from mcp_subagents.workspace.record import Records
from mcp_subagents.workspace.worktree import pending


@dataclass(slots=True)
class NotWork:
    """What was put into a worktree beside the base's files. Paths are relative to its top, with no final slash."""

    private: list[str] = field(default_factory=list)
    """Ignored files and folders that are the task's to change. Nothing untracked in them is work."""
    sealed: dict[str, str | None] = field(default_factory=dict)
    """Files whose content never enters git, tracked or not, with their signatures. A changed one is set aside."""
    sealed_folders: list[str] = field(default_factory=list)
    """Submodules. Any file in them is set aside, unless it is in `sealed` and unchanged."""
    sealed_filters: list[str] = field(default_factory=list)
    """Names of git filters. A new file that one of them applies to is set aside."""


@dataclass(slots=True)
class Contents:
    """Describes a worktree as the agent got it, so that everything else in it is known to be the agent's doing."""

    caps: tuple[int, float]
    not_work: NotWork
    private_inodes: dict[str, int] = field(default_factory=dict)
    restored: list[str] = field(default_factory=list)
    """Files that an earlier run set aside."""
    modes: dict[str, int] = field(default_factory=dict)
    """The permissions of files and folders that the user keeps private."""
    folders: list[str] = field(default_factory=list)
    """Folders that we, or the setup command, may have left empty."""
    setup: dict[str, str | None] = field(default_factory=dict)
    """Signatures of the files that the setup command made, changed or deleted."""
    setup_ignored: list[str] = field(default_factory=list)
    setting_up: bool = False
    """There is a setup command, and it is not known to have ended."""


def index_file(records: Records, task_id: str) -> Path:
    """The git index of the folder as it was handed over. Nothing that the agent can write is trusted in its place."""
    return records.run_data(task_id) / "index"


def handed_over_at(records: Records, task_id: str) -> int:
    """In nanoseconds. A file that changed later is no longer as the index describes it."""
    return changed_at(index_file(records, task_id).stat())


def load_contents(records: Records, task_id: str) -> Contents:
    stored = read_json(records.run_data(task_id) / "contents")
    if stored is None:
        raise WorkspaceError(f"{records.run_data(task_id)} has lost the description of the worktree.")
    if "not_work" not in stored:
        return _from_first_format(stored)
    return Contents(**{**stored, "not_work": NotWork(**stored["not_work"])})


def store_contents(records: Records, task_id: str, contents: Contents) -> None:
    write_json(records.run_data(task_id) / "contents", asdict(contents))


def _from_first_format(stored: dict[str, Any]) -> Contents:
    return Contents(
        stored["caps"],
        NotWork(private=list(stored["shared"]), sealed=stored["copied"], sealed_folders=stored["submodules"]),
        restored=stored["restored"],
        setup=stored["setup"],
        setup_ignored=[path.rstrip("/") for path in stored["setup_ignored"]],
        setting_up=stored["setting_up"] is not None,
    )


def inode_of(path: Path) -> int | None:
    try:
        return os.lstat(path).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


class WriteLog:
    """Observes a run in a worktree. It writes to files, so that another server can save the run after a kill."""

    def __init__(self, records: Records, task_id: str, not_work: NotWork) -> None:
        self._data = records.run_data(task_id)
        self._folder = records.folder(task_id)
        self._site = records.site(task_id)
        self.follow(not_work)

    def follow(self, not_work: NotWork) -> None:
        submodules = set(not_work.sealed_folders)
        self._followed = {path: found for path, found in not_work.sealed.items() if not is_in_folders(path, submodules)}

    def writing(self, path: Path) -> None:
        if path.is_relative_to(self._folder):
            append_line(self._data / "written", path.relative_to(self._folder).as_posix())

    @contextmanager
    def acting(self, *, is_announced: bool = False) -> Iterator[None]:
        """Notes the signatures of sealed files first, so that an edited one is still known if this action moves it."""
        pending.wait(self._site)
        (self._data / "acted").touch()
        for path, known in self._followed.items():
            found = signature(self._folder / path)
            if found and found != known:
                append_line(self._data / "signatures", [path, found])
                self._followed[path] = found
        yield

    def has_acted(self) -> bool:
        return (self._data / "acted").exists() or (self._data / "written").exists()

    def written(self) -> set[str]:
        return set(read_lines(self._data / "written"))

    def signatures(self) -> dict[str, str]:
        """The last signature of each sealed file that was seen to change."""
        return dict(read_lines(self._data / "signatures"))
