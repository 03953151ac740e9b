"""What is left to do in a new worktree once its files can be read."""

from dataclasses import dataclass

from mcp_subagents.git.command import Git
from mcp_subagents.git.trees import copy_index
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.worktree import idle, pending
from mcp_subagents.workspace.worktree.checking_out import show_users_index
from mcp_subagents.workspace.worktree.contents import index_file, load_contents, store_contents
from mcp_subagents.workspace.worktree.folders import git_dir_of, site_of
from mcp_subagents.workspace.worktree.modes import private_modes, set_modes
from mcp_subagents.workspace.worktree.provision.base import Provided
from mcp_subagents.workspace.worktree.provision.repository import MAIN
from mcp_subagents.workspace.worktree.provision.stash import as_when_built
from mcp_subagents.workspace.worktree.provision.times import current_files, set_times, users_statuses


@dataclass(frozen=True, slots=True, kw_only=True)
class LastSteps:
    """Gives the files the user's permissions and times. The work can be saved whichever of these a kill prevents."""

    records: Records
    record: Record
    inside: Git
    provided: Provided
    file_mode: int | None
    has_new_git: bool
    label: idle.Label | None
    """None if the folder will not be reused."""
    is_slow: bool

    def begin(self) -> None:
        """Call it once the worktree's contents are stored."""
        if self.is_slow:
            pending.begin(site_of(self.records, self.record).path, self._take)
        else:
            self._take()

    def _take(self) -> None:
        users = self.record.checkout.git()
        current = self.record.current
        not_work = self.provided.not_work
        statuses = users_statuses(users)
        is_changed = self._copy_modes(private_modes(statuses, self.file_mode) if self.file_mode else {})
        if not_work.private:
            same = current_files(users, current.work or current.base)
            if self.provided.resumed:
                same = as_when_built(site_of(self.records, self.record), current.base, same)
            times = {path: statuses[path].st_mtime_ns for path in same & statuses.keys()}
            is_changed |= set_times(self._handed_over, times, not_work.sealed)
        if is_changed:
            self._refresh_indexes()
        if self.label:
            idle.allow_reuse(self.records, self.record, self.label)

    @property
    def _handed_over(self) -> Git:
        return self.inside.with_index(index_file(self.records, self.record.task_id))

    def _copy_modes(self, users: dict[str, int]) -> bool:
        """They are stored first, or after a kill they would be taken for the agent's doing."""
        if not users:
            return False
        contents = load_contents(self.records, self.record.task_id)
        contents.modes = users
        store_contents(self.records, self.record.task_id, contents)
        have_their_own = {*self.record.current.modes, *contents.not_work.sealed, *contents.restored}
        set_modes(self.inside.cwd, {path: mode for path, mode in users.items() if path not in have_their_own})
        return True

    def _refresh_indexes(self) -> None:
        """Otherwise every later git command would read all the changed files again."""
        self._handed_over.run("update-index", "-q", "--ignore-submodules", "--refresh", ok=(0, 1))
        shown = git_dir_of(self.records, self.record) / "index"
        handed_over = index_file(self.records, self.record.task_id)
        show_users_index(self.inside, handed_over, shown, self.record.current, self.provided.filtered)
        if self.has_new_git:
            copy_index(self.inside, shown, site_of(self.records, self.record).git / MAIN / "index")
