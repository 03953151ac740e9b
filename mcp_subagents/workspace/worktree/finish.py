"""Puts saved work where the user wants it: in their files, in a commit on their branch too, or on a new branch.

Each is a three-way merge from the round's base, which holds the user's uncommitted work as it was. So only the agent's
changes are carried over, whether onto the files, the index or HEAD:

    apply     the files
    commit    the files, the index and HEAD
    branch    HEAD alone
"""

from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from mcp_subagents.errors import RequestError
from mcp_subagents.git.changes import Commit
from mcp_subagents.git.commits import (
    HEADS,
    check_new_branch,
    commit_as_user,
    commit_hooks,
    current_branch,
    head_commit,
    ignored_by,
    move_ref,
)
from mcp_subagents.git.trees import (
    ABSENT,
    Caps,
    blobs_at,
    commit,
    entry_changes,
    with_entries,
    with_filter,
)
from mcp_subagents.requests import Apply
from mcp_subagents.util.files import listing
from mcp_subagents.workspace.isolation import Conditions, Unverified
from mcp_subagents.workspace.record import Record, Records, Round, add_up
from mcp_subagents.workspace.selection import select
from mcp_subagents.workspace.transaction import Interfered, NextCommit, Rewrite, write_atomically
from mcp_subagents.workspace.worktree.apply import Conflict, differing, open_conflicts, plan, refuse_policy_files
from mcp_subagents.workspace.worktree.baseline import snapshot_checkout, touched_entries, users_index
from mcp_subagents.workspace.worktree.forks import merge_work
from mcp_subagents.workspace.worktree.manifests import advice_to_reinstall
from mcp_subagents.workspace.worktree.parts import names_of, part_of, rest_of

_NOT_SEPARABLE = (
    "The work cannot be separated from your own changes to {}, so it cannot be committed by itself. If yours are not "
    "committed, commit them first, or apply without `commit` and `branch`. If they are, continue the task to have the "
    "agent resolve the conflict."
)
_CHECKOUT_CHANGED = "The checkout has changed since `verify` ran"
_BRANCH_DIFFERS = "The branch differs from the files that `verify` ran on"
_UNCHECKED = "This combination has not been checked. Next time, `reverify` checks it before anything is written."
_COMMIT_UNCHECKED = "The commit by itself was not checked, as `verify` also saw changes that are not in it: {}."
_UNFINISHED = (
    "An apply began and has not finished. If its server was stopped, the files that it wrote are put back, except "
    "those that you have edited or committed since. Apply again."
)


class Finisher:
    """Carries out one request. The caller holds the task's lock and the checkout's, and stores the refs afterwards."""

    def __init__(self, records: Records, record: Record, how: Apply, conditions: Conditions, scratch: Path) -> None:
        self._records = records
        self._record = record
        self._how = how
        self._conditions = conditions
        self._scratch = scratch
        self._git = record.checkout.git()
        self._head = head_commit(self._git)
        self._warnings: list[str] = []
        whole = record.current
        files = select(whole.files, how.paths, Path(record.top), Path(record.project))
        self._part = part_of(self._git, whole, files, scratch)
        self._is_whole = self._part is whole

    def finish(self) -> Record:
        """Returns the record as it is afterwards. If it raises, such as a `Conflict`, nothing of the user's changed."""
        if self._how.branch:
            check_new_branch(self._git, self._how.branch)
        if conflicts := open_conflicts(self._git, self._part):
            raise Conflict(conflicts)
        return self._to_branch(self._how.branch) if self._how.branch else self._to_checkout()

    def _to_branch(self, name: str) -> Record:
        committable = self._committable()
        head_tree = self._head_tree()
        tree = self._onto(head_tree, committable)
        self._check_paths(differing(self._git, head_tree, tree))
        if tree == head_tree:
            raise RequestError("no_changes", "No branch was made: this work is in HEAD already, or git ignores it.")
        self._check_verified(tree)
        made = self._commit(tree, self._how.commit or self._conditions.description, name)
        move_ref(self._git, HEADS + name, made, expected=None)
        done = deepcopy(self._record)
        done.current.advance("branch" if self._is_whole else "take_part")
        return self._noted(done, made)

    def _to_checkout(self) -> Record:
        git = self._git
        now, merged = self._merge_into_files()
        changes = entry_changes(git, now, merged)
        self._check_paths({old.path for old, _ in changes})
        rewrite = plan(git, self._scratch, merged, changes, self._part)
        if self._how.commit:
            rewrite = replace(rewrite, commit=self._next_commit(self._how.commit, merged))
        else:
            self._check_verified(merged)
        self._warnings += advice_to_reinstall(old.path for old, _ in changes)
        if operation := self._record.checkout.operation():
            self._warnings.append(
                f"This was applied during a `git {operation}`. Aborting that removes it; commit "
                f"{str(self._part.work)[:12]} has a copy until git prunes it."
            )
        done = self._noted(self._after_applying(), rewrite.commit.commit if rewrite.commit else None)
        self._write(done, rewrite)
        return done

    def _merge_into_files(self) -> tuple[str, str]:
        """The tree of the user's files, and that tree with the work in it."""
        git = self._git
        record = self._record
        part = self._part
        index = users_index(record, git, self._scratch)
        known = touched_entries(git, part)
        now = snapshot_checkout(self._records, record, index, Caps(*record.caps), known=known).tree
        merge = merge_work(git, self._records, record, part, now)
        record.warnings["shared"] = merge.warnings
        if merge.conflicts:
            raise Conflict(merge.conflicts)
        return now, merge.tree

    def _next_commit(self, message: str, merged: str) -> NextCommit | None:
        git = self._git
        committable = self._committable()
        head_tree = self._head_tree()
        tree = self._onto(head_tree, committable)
        self._check_paths(differing(git, head_tree, tree))
        staged = users_index(self._record, git, self._scratch).text("write-tree", ok=(0, 128))
        if not staged:
            raise RequestError("conflict", "Nothing was changed: the index has unmerged files. Resolve those first.")
        still_staged = tree if staged == head_tree else self._onto(staged, committable)
        self._check_verified(merged)
        if tree == head_tree:
            self._warnings.append("No commit was made: this work is in HEAD already, or git ignores it.")
            return None
        if (self._how.reverify or self._conditions.was_verified) and (uncommitted := differing(git, tree, merged)):
            self._warnings.append(_COMMIT_UNCHECKED.format(listing(uncommitted)))
        made = self._commit(tree, message, current_branch(git))
        if made.branch is None:
            self._warnings.append("HEAD is detached, so the commit is on no branch.")
        return NextCommit(made, self._head, entry_changes(git, staged, still_staged))

    def _head_tree(self) -> str:
        if self._head is None:
            return self._git.text("mktree", stdin=b"")
        return self._git.text("rev-parse", f"{self._head}^{{tree}}")

    def _onto(self, tree: str, part: Round) -> str:
        merge = merge_work(self._git, self._records, self._record, part, tree)
        if merge.conflicts:
            raise Conflict(merge.conflicts, _NOT_SEPARABLE)
        return merge.tree

    def _committable(self) -> Round:
        """The part without what `git add` would not take as it is."""
        git = self._git
        part = self._part
        assert part.work
        changes = entry_changes(git, part.base, part.work)
        written = {new.path: old for old, new in changes if new.mode != ABSENT}
        ignored = ignored_by(git, part.work, written, self._scratch)
        ignored -= blobs_at(git, self._head, ignored).keys() if self._head else set()
        stored = {old.object for old, _ in changes}
        new_content = {new.path for _, new in changes if new.mode != ABSENT and new.object not in stored}
        if filtered := with_filter(git, new_content - ignored, git.filters):
            raise RequestError(
                "conflict",
                f"Nothing was changed: these need a git filter, which the server does not run: {listing(filtered)}. "
                "Leave them out with `paths`, or apply without `commit` and `branch` and commit with git.",
            )
        if not ignored:
            return part
        self._warnings.append(f"Git ignores these, so they are not in the commit: {listing(ignored)}.")
        tree = with_entries(git, part.work, [written[path] for path in ignored], self._scratch)
        work = commit(git, tree, part.base, "An agent's work, without ignored files")
        return replace(part, work=work, left_out=[*part.left_out, *ignored])

    def _commit(self, tree: str, message: str, branch: str | None) -> Commit:
        if hooks := commit_hooks(self._git):
            self._warnings.append(
                f"Your git hooks were skipped, since an agent can edit what they call: {', '.join(hooks)}."
            )
        return commit_as_user(self._git, tree, self._head, message, branch)

    def _check_paths(self, changed: Collection[str]) -> None:
        """`changed` is where the merge puts the work, which is elsewhere if the user has renamed a file."""
        if self._how.by_person:
            return
        record = self._record
        paths = sorted({*changed, *self._part.modes, *self._part.folders})
        refuse_policy_files(record.task_id, Path(record.top), Path(record.project), paths)
        self._conditions.check_paths(paths)

    def _check_verified(self, tree: str) -> None:
        """Raises if `tree` has to be verified first. Otherwise it says how `tree` differs from what was verified."""
        whole = self._record.current
        if self._how.reverify:
            if tree != self._conditions.verified_tree:
                raise Unverified(tree)
            return
        if not (self._conditions.was_verified and whole.work):
            return
        different = differing(self._git, whole.work, tree)
        left_out = set() if self._is_whole else names_of(whole.files) - names_of(self._part.files)
        if changed := different - left_out:
            lead = _BRANCH_DIFFERS if self._how.branch else _CHECKOUT_CHANGED
            self._warnings.append(f"{lead}: {listing(changed)}. {_UNCHECKED}")
        if different & left_out:
            self._warnings.append(f"`verify` ran on all of the work, not on this part alone. {_UNCHECKED}")

    def _after_applying(self) -> Record:
        done = deepcopy(self._record)
        if self._is_whole:
            done.current.advance("commit" if self._how.commit else "apply")
            done.landed += done.current.carried + done.current.shared
            return done
        done.applied = add_up(done.applied, self._part.files)
        done.current = rest_of(self._git, done.current, self._part, done.task_id)
        done.current.advance("take_part")
        return done

    def _noted(self, done: Record, made: Commit | None) -> Record:
        done.current.commit = made
        done.current.reverified = self._conditions.reverified
        done.warnings["apply"] = self._warnings
        return done

    def _write(self, done: Record, rewrite: Rewrite) -> None:
        """The warning is stored first, since a server that is killed cannot say that it was."""
        record = self._record
        self._records.write(replace(record, warnings={**record.warnings, "apply": [_UNFINISHED]}))
        try:
            write_atomically(self._records, done, Path(record.top), rewrite)
        except Interfered as error:
            raise Conflict([error.path]) from error
        except Exception:
            with suppress(OSError):
                self._records.write(record)
            raise
