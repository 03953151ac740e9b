"""Lists a folder without git, whose view of it depends on settings, ignore rules and letter case."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mcp_subagents.util.files import changed_at
from mcp_subagents.workspace.disk import extended


@dataclass(slots=True)
class Inventory:
    """Every name in a folder is in one of these, or below one of `passed_over`. Paths are relative to the folder."""

    files: dict[str, int] = field(default_factory=dict)
    """Regular files and links, each with its mode."""
    touched: set[str] = field(default_factory=set)
    """Those of `files` that have changed in any way since the hand-over."""
    folders: dict[str, int] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    """Folders that the caller chose not to enter."""
    special: list[str] = field(default_factory=list)
    """Pipes, sockets and devices."""
    unreadable: list[str] = field(default_factory=list)


def take_inventory(top: Path, handed_over_ns: int, should_enter: Callable[[str], bool]) -> Inventory:
    """Everything in a worktree but its own `.git`."""
    found = Inventory()
    root = extended(top)
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root / folder) as listed:
                entries = list(listed)
        except OSError:
            found.unreadable.append(folder or ".")
            continue
        if folder and not entries:
            found.empty_folders.append(folder)
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if path == ".git":
                continue
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                found.unreadable.append(path)
                continue
            mode = status.st_mode
            if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                found.files[path] = mode
                if changed_at(status) > handed_over_ns:
                    found.touched.add(path)
            elif not stat.S_ISDIR(mode):
                found.special.append(path)
            elif should_enter(path):
                found.folders[path] = mode
                pending.append(path)
            else:
                found.passed_over.append(path)
    return found
