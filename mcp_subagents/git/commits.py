"""Commits and branches that are the user's own: made under their name, and signed as their settings say."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git.changes import Commit
from mcp_subagents.git.command import Git, joined, split
from mcp_subagents.git.trees import ABSENT, TreeEntry, blobs_at, index_entries, set_entries
from mcp_subagents.util.files import parents

HEADS = "refs/heads/"
_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")


def head_commit(git: Git) -> str | None:
    """None before the first commit."""
    return git.text("rev-parse", "--quiet", "--verify", "HEAD^{commit}", ok=(0, 1)) or None


def current_branch(git: Git) -> str | None:
    return git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).removeprefix(HEADS) or None


def is_in_history(git: Git, commit: str) -> bool:
    return git.attempt("merge-base", "--is-ancestor", commit, "HEAD", ok=(0, 1, 128)).code == 0


def check_new_branch(git: Git, name: str) -> None:
    """Raises unless a branch of this name can be made."""
    is_reserved = name.startswith(("-", "refs/")) or name in ("HEAD", "@") or "\0" in name
    if is_reserved or git.attempt("check-ref-format", HEADS + name, ok=(0, 1)).code:
        raise RequestError("bad_argument", f"{name!r} is not a valid branch name. Use one such as fix/date-parser.")
    for other in git.text("for-each-ref", "--format=%(refname:lstrip=2)", HEADS).split("\n"):
        if other == name or other in parents(name) or name in parents(other):
            raise RequestError("branch_exists", f"The branch {other} exists already. Give `branch` another name.")


def commit_as_user(git: Git, tree: str, parent: str | None, message: str, branch: str | None) -> Commit:
    """Makes the commit, and moves no ref."""
    git = git.as_user().with_settings({"i18n.commitEncoding": "UTF-8"})
    if any(git.attempt("var", name, ok=(0, 128)).code for name in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")):
        raise RequestError(
            "no_identity", "Nothing was changed: git does not know who you are. Set user.name and user.email."
        )
    text = git.run("stripspace", stdin=message.encode(errors="replace"))
    # Unlike `git commit`, `commit-tree` does not read this setting.
    is_signed = git.text("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"
    flags = [*(["-S"] if is_signed else []), *(["-p", parent] if parent else [])]
    try:
        made = git.text("commit-tree", *flags, tree, stdin=text)
    except WorkspaceError as error:
        if not is_signed:
            raise
        raise RequestError(
            "signing",
            f"Nothing was changed: commit.gpgSign is set, and signing failed ({error}). Unlock your key, or run "
            "`mcp-subagents tasks apply` in a terminal, which has your signing agent's variables.",
        ) from error
    return Commit(made, branch, text.decode().partition("\n")[0], is_signed)


def move_ref(git: Git, ref: str, commit: Commit, expected: str | None) -> None:
    """Fails if the ref is not at `expected`, or exists although that is None."""
    git.as_user().run("update-ref", "-m", f"commit: {commit.subject[:200]}", ref, commit.id, expected or "")


def commit_hooks(git: Git) -> list[str]:
    """The names of the hooks that `git commit` would have run."""
    # The last value is the one with which this program turns hooks off.
    *configured, _ = split(git.run("config", "-z", "--type=path", "--get-all", "core.hooksPath"))
    folder = git.cwd / (configured[-1] if configured else Path(git.text("rev-parse", "--git-common-dir"), "hooks"))
    events = git.text("config", "--get-regexp", r"^hook\..*\.event$", ok=(0, 1)).split()
    return [name for name in _COMMIT_HOOKS if name in events or os.access(folder / name, os.X_OK)]


def ignored_by(git: Git, tree: str, paths: Collection[str], scratch: Path) -> set[str]:
    """Those of `paths` that git would ignore if the checkout had the `.gitignore` files of `tree`."""
    folder = scratch / "ignore-rules"
    folder.mkdir()
    there = replace(git, cwd=folder, work_tree=folder).with_index(scratch / "ignore-index")
    rules = {".gitignore", *(f"{parent}/.gitignore" for path in paths for parent in parents(path))}
    found = blobs_at(git, tree, rules)
    set_entries(there, found.values())
    there.run("checkout-index", "--all")
    # The `./` keeps a name that begins with a colon from being read as a pattern.
    names = joined(f"./{path}" for path in paths)
    matched = split(there.run("check-ignore", "--no-index", "-z", "--stdin", stdin=names, ok=(0, 1)))
    return {name.removeprefix("./") for name in matched}


def swap_entries(git: Git, changes: Sequence[tuple[TreeEntry, TreeEntry]]) -> list[str]:
    """Gives the index each new entry where it has the old one. Returns the paths where it has something else."""
    wanted = {old.path for old, _ in changes}
    found = {entry.path: entry for entry in index_entries(git) if entry.path in wanted}

    def has(entry: TreeEntry) -> bool:
        there = found.get(entry.path)
        return (there.mode, there.object) == (entry.mode, entry.object) if there else entry.mode == ABSENT

    swapped = [new for old, new in changes if has(old)]
    set_entries(git.with_settings({"core.ignorecase": "false"}), sorted(swapped, key=lambda new: new.mode != ABSENT))
    replaced = [found[new.path] for new in swapped if new.path in found and new.mode != ABSENT]
    flags = {
        "--assume-unchanged": [entry.path for entry in replaced if entry.is_assumed_unchanged],
        "--skip-worktree": [entry.path for entry in replaced if entry.is_sparse],
    }
    for flag, paths in flags.items():
        if paths:
            git.run("update-index", flag, "-z", "--stdin", stdin=joined(paths))
    return [old.path for old, _ in changes if not has(old)]
