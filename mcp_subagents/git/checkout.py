"""Finds the git checkout that a project is in."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git.command import Git

IN_PLACE = 'Use isolation="none" to work in the folder itself.'
OLDEST_GIT = (2, 38)
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class NotInGit(WorkspaceError):
    """No repository holds the project, as opposed to one that cannot be used."""


@dataclass(frozen=True, slots=True)
class Checkout:
    """A working tree of the user's, and its repository."""

    top: Path
    git_dir: Path
    common_dir: Path

    @property
    def git_dirs(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((self.git_dir, self.common_dir)))

    def operation(self) -> str | None:
        """The git command that is under way here, and whose `--abort` would throw away other edits."""
        return next((name for mark, name in _OPERATIONS.items() if (self.git_dir / mark).exists()), None)

    def git(self) -> Git:
        return Git.at(self.top, self.git_dir, self.top)

    def objects(self) -> Git:
        """For commits and refs, which outlive a linked checkout that the user has removed."""
        return self.git() if self.top.is_dir() and self.git_dir.is_dir() else Git.at(self.common_dir, self.common_dir)

    def writing_objects_to(self, git: Git, folder: Path) -> Git:
        """`git`, reading the repository's objects but keeping its new ones in `folder`."""
        (folder / "info").mkdir(parents=True, exist_ok=True)
        (folder / "info" / "alternates").write_bytes(os.fsencode((self.common_dir / "objects").as_posix()) + b"\n")
        return git.with_variables({"GIT_OBJECT_DIRECTORY": str(folder)})


def find_checkout(project: Path) -> Checkout | None:
    """From the files alone, without running git."""
    for top in (project, *project.parents):
        git_dir = top / ".git"
        try:
            if git_dir.is_file():
                git_dir = top / _first_line(git_dir).removeprefix("gitdir: ")
            if (git_dir / "HEAD").is_file():
                common = git_dir / _first_line(git_dir / "commondir") if (git_dir / "commondir").is_file() else git_dir
                return Checkout(top, git_dir.resolve(), common.resolve())
        except (OSError, ValueError):
            return None
    return None


def usable_checkout(project: Path) -> Checkout:
    """The checkout, as git itself sees it. Raises `NotInGit`, or `WorkspaceError` with why it cannot be used."""
    marks = [folder / ".git" for folder in (project, *project.parents)]
    if not any(mark.is_file() or os.path.lexists(mark / "HEAD") for mark in marks):
        raise NotInGit(f"{project} is not in a git checkout.")
    if _git_version() < OLDEST_GIT:
        found = ".".join(map(str, _git_version()))
        raise WorkspaceError(f"Worktrees need git 2.38 or newer, and the server's PATH has {found}. Upgrade it.")
    places = Git(project).text(
        "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"
    )
    if places.count("\n") != 2:
        raise WorkspaceError("The checkout's path has a line break in it.")
    gits_top, git_dir, common_dir = (Path(place).resolve() for place in places.split("\n"))
    # Git gives the spelling on disk. The project's may differ from it in letter case or in the form of accents.
    top = next((folder for folder in (project, *project.parents) if _is_same_folder(folder, gits_top)), None)
    if top is None:
        raise WorkspaceError(f"{project} is outside its repository's working tree, {gits_top}.")
    if project != top:
        name = f"./{project.relative_to(top).as_posix()}"
        if Git(top).attempt("check-ignore", "-q", name, ok=(0, 1)).code == 0:
            raise NotInGit(f"{project} is ignored by the repository at {top}.")
    return Checkout(top, git_dir, common_dir)


def _is_same_folder(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


@cache
def _git_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", Git(Path(os.path.abspath(os.sep))).text("version"))[:2]))


def _first_line(path: Path) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.readline(4096)).strip()


def in_git(project: Path) -> bool:
    """Whether a repository holds this project. One that cannot be used is an error, never a reason to work in place."""
    try:
        return bool(usable_checkout(project))
    except NotInGit:
        return False
    except WorkspaceError as error:
        raise RequestError("no_git", f"No worktree can be made. {error} {IN_PLACE}") from error
