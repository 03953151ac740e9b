"""Sets the times of a worktree's sources, by which make, cargo and the like judge whether a build is current.

The build output is the user's. It is current for a source only while that is the very file that the user has.
"""

import os
import stat
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from mcp_subagents.git.command import Git, split
from mcp_subagents.git.trees import STRICT_STATUS, UNTRACKED, stale_files
from mcp_subagents.util.files import blocking_parent, changed_at, look
from mcp_subagents.workspace.worktree.modes import folders_of


def users_statuses(users: Git) -> dict[str, os.stat_result]:
    """Those of the user's files that are not ignored, and of the folders above them."""
    paths = split(users.run(*UNTRACKED, "--cached"))
    top = os.path.join(users.cwd, "")
    found = {}
    for path in (*paths, *folders_of(paths)):
        try:
            found[path.rstrip("/")] = os.lstat(top + path)
        except OSError:
            continue
    return found


def current_files(users: Git, commit: str) -> set[str]:
    """Those that git knows to be the same in the checkout as in `commit`. Ask after taking their times."""
    differing = split(users.run("diff-index", "-z", "--name-only", "--ignore-submodules=all", commit, "--"))
    # Git does not look at a file with any other flag.
    return {line[2:] for line in split(users.run("ls-files", "-z", "-v")) if line[0] == "H"}.difference(differing)


def set_times(inside: Git, times: Mapping[str, int], sealed: Collection[str]) -> bool:
    """Gives each tracked file its time of writing in `times`, or else the present. Returns whether any changed."""
    top = os.path.join(inside.cwd, "")
    now = time.time_ns()
    is_changed = False
    for path in split(inside.run("ls-files", "-z")):
        wanted = times.get(path, now)
        own = look(top + path)
        if own and own.st_mtime_ns != wanted and stat.S_ISREG(own.st_mode) and path not in sealed:
            os.utime(top + path, ns=(wanted, wanted))
            is_changed = True
    return is_changed


def backdated(handed_over: Git, since_ns: int) -> set[str]:
    """Files that have changed since the hand-over, but bear a time from before it, as `mv` and `cp -p` leave them."""
    found = set()
    stale = stale_files(handed_over.with_settings(STRICT_STATUS))
    for path in split(handed_over.run("ls-files", "-z")):
        own = look(f"{handed_over.cwd}/{path}")
        # Git misses a change in the second of the hand-over, and `changed_at` misses a move on Windows.
        if own and own.st_mtime_ns < since_ns and (path in stale or changed_at(own) > since_ns):
            found.add(path)
    return found


def unlike_the_users(inside: Git, top: Path) -> set[str]:
    """Files whose time is not that of the user's file at the same path."""
    found = set()
    for path in {*split(inside.run("ls-files", "-z")), *split(inside.run(*UNTRACKED))}:
        own = look(f"{inside.cwd}/{path}")
        users = look(f"{top}/{path}")
        if own and users and own.st_mtime_ns != users.st_mtime_ns:
            found.add(path)
    return found


def make_newest(folder: Path, paths: Iterable[str]) -> None:
    """Makes these sources newer than anything built so far, and keeps their order."""
    times = {}
    for path in paths:
        own = look(folder / path)
        if own and stat.S_ISREG(own.st_mode) and not blocking_parent(folder, path):
            times[path] = own.st_mtime_ns
    order = {modified: rank for rank, modified in enumerate(sorted(set(times.values()), reverse=True))}
    now = time.time_ns()
    # Windows has no way to spare a link, and `look` has just found none.
    follows_links = os.utime not in os.supports_follow_symlinks
    for path, modified in times.items():
        os.utime(folder / path, ns=(now, now - order[modified]), follow_symlinks=follows_links)
