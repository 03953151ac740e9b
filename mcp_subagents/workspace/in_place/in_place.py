"""A task that works in the user's own folder, with or without git. Methods are called with the task's lock held."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcp_subagents.errors import RequestError
from mcp_subagents.git.changes import FileChange
from mcp_subagents.git.checkout import find_checkout
from mcp_subagents.git.lfs import checkout_environment
from mcp_subagents.git.trees import Caps
from mcp_subagents.requests import Apply
from mcp_subagents.settings.schema import Settings
from mcp_subagents.util.files import blocking_parent, listing, remove_tree, signature, version
from mcp_subagents.workspace.in_place.edits import Watch
from mcp_subagents.workspace.in_place.originals import MAX_BYTES_KEPT, UNKNOWN, Originals
from mcp_subagents.workspace.isolation import Conditions, Opened
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.record import Edit, Record, Records, Round, add_up
from mcp_subagents.workspace.selection import select
from mcp_subagents.workspace.states import IN_FOLDER
from mcp_subagents.workspace.transaction import Interfered, Rewrite, Step, checkout_lock, obstacles, write_atomically
from mcp_subagents.workspace.workspace import Workspace, resolve_scopes


@dataclass(frozen=True, slots=True)
class _EditChanges:
    """The `Changes` of work in place."""

    current: Round
    originals: Originals
    root: Path

    @property
    def version(self) -> str:
        return repr(self.current.edits)

    def files(self, paths: Sequence[str]) -> list[FileChange]:
        listed = (file for file in self.current.files if file.path in self.current.edits)
        return select(sorted(listed, key=lambda file: file.path), paths, self.root, self.root)

    def patch(self, paths: Sequence[str]) -> Iterator[str]:
        for file in self.files(paths):
            edit = self.current.edits[file.path]
            yield self.originals.patch(file.path, edit.before, edit.after)


class InPlace:
    """The `Isolation` in which a task edits the user's files, and copies of them allow a diff and a discard."""

    def __init__(self, records: Records, record: Record) -> None:
        self.record = record
        self._records = records
        self._root = Path(record.project)
        self._watch = Watch(records, record)
        self._originals = Originals(records.kept(record.task_id), MAX_BYTES_KEPT)

    def open(self, scopes: Sequence[str], settings: Settings, needs: Needs) -> Opened:
        records = self._records
        record = self.record
        root = self._root
        checkout = find_checkout(root)
        paths = resolve_scopes(root, scopes)
        remove_tree(records.run_data(record.task_id))
        records.run_data(record.task_id).mkdir(exist_ok=True)
        with checkout_lock(records, Path(record.top)):
            observer = self._watch.start(paths, Caps.of(settings))
        workspace = Workspace(
            cwd=root,
            boundary=root,
            user_project=root,
            user_boundary=root,
            writable=True,
            scopes=paths,
            git_dirs=checkout.git_dirs if checkout else (),
            env=checkout_environment(checkout.git_dirs if checkout else ()),
            observer=observer,
        )
        if record.phase == "closed":
            record.advance("prepare")
        record.caps = Caps.of(settings)
        record.advance("start")
        records.write(record)
        note = "Your earlier changes were discarded, as far as they could be; read files again before editing them."
        return Opened(workspace, "none", (note,) if record.current.status == "discarded" else ())

    def save(self, finished: bool) -> None:
        record = self.record
        with checkout_lock(self._records, Path(record.top)):
            edits = self._watch.edits(self._originals)
        if edits:
            if record.current.status == "discarded":
                record.current = Round()
            elif record.forgotten:
                record.applied = add_up(record.applied, record.current.files)
                record.current = Round()
            self._add(record, edits)
            record.forgotten = False
        record.warnings["save"] = self._warnings(record.current.edits)
        record.advance("save")
        self._records.write(record)

    def close(self) -> None:
        self.record.advance("close")
        self._records.write(self.record)

    def abandon(self) -> None:
        self.record.advance("abandon")
        self.record.warnings["save"] = ["The last run's changes could not be recorded, so they stay in your files."]
        self._records.write(self.record)

    def changes(self) -> _EditChanges:
        record = deepcopy(self.record)
        if record.phase in IN_FOLDER:
            record.current = Round() if record.current.status == "discarded" else record.current
            self._add(record, self._watch.edits(self._originals))
        return _EditChanges(record.current, self._originals, self._root)

    def earlier_versions(self) -> dict[str, Path | None]:
        """For each file that the agent has changed so far, where its copy from before is. None is no file."""
        edits = self.changes().current.edits
        return {path: self._originals.path(edit.before) for path, edit in edits.items() if edit.is_agents}

    def apply(self, how: Apply, conditions: Conditions) -> None:
        """Undoes a discard. These very files were in the folder before, so policy files need no consent."""
        if how.commit or how.branch or how.paths or how.reverify:
            raise RequestError(
                "bad_argument",
                "This task worked in the user's own files, so `commit`, `branch`, `paths` and `reverify` do not apply. "
                "Use git there.",
            )
        if self.record.current.status == "discarded":
            self._switch("apply")

    def discard(self) -> None:
        if self.record.current.status == "applied":
            self._switch("undo")

    def holds_unapplied_work(self) -> bool:
        return False

    def holds_anything(self) -> bool:
        return self._records.kept(self.record.task_id).exists()

    def _add(self, record: Record, edits: dict[str, Edit]) -> None:
        current = record.current
        for path, edit in edits.items():
            earlier = current.edits.pop(path, None)
            if earlier and earlier.after == edit.before and earlier.is_agents and edit.is_agents:
                edit.before = earlier.before
                edit.is_partial = earlier.is_partial
                edit.is_moved_in |= earlier.is_moved_in and edit.after is not None
            elif earlier:
                # Someone else changed the file between two runs. A discard goes back only as far as their version.
                record.applied = add_up(record.applied, [self._originals.change(path, earlier.before, earlier.after)])
                edit.is_partial = True
            if edit.before != edit.after or edit.after == UNKNOWN:
                current.edits[path] = edit
        current.files = [self._originals.change(path, edit.before, edit.after) for path, edit in current.edits.items()]
        current.advance("edit" if current.edits else "revert")

    def _left(self, edits: dict[str, Edit]) -> dict[str, str]:
        """The files that a discard leaves, each with the reason."""
        has = self._originals.has
        has_lost_a_file = any(edit.is_agents and not edit.after and not has(edit.before) for edit in edits.values())
        left = {}
        for path, edit in edits.items():
            if not edit.is_agents:
                left[path] = "These changed during the task, but the last change is not known to be the agent's"
            elif not (has(edit.before) and has(edit.after)):
                left[path] = "No copy of these could be kept"
            elif edit.is_moved_in or (has_lost_a_file and edit.before is None):
                left[path] = "These may hold the only copy of a file that was moved or deleted"
        return left

    def _warnings(self, edits: dict[str, Edit]) -> list[str]:
        left = self._left(edits)
        warnings = [
            f"{reason}, so a discard leaves them: {listing(path for path in left if left[path] == reason)}."
            for reason in sorted(set(left.values()), reverse=True)
        ]
        if partial := [path for path, edit in edits.items() if edit.is_partial and path not in left]:
            warnings.append(
                "Someone else changed these during the task, or a command did before there was a copy. The diff and a "
                f"discard go back only to that version, so the agent's changes from before it stay: {listing(partial)}."
            )
        return warnings

    def _switch(self, event: Literal["apply", "undo"]) -> None:
        left = self._left(self.record.current.edits)
        edits = {path: edit for path, edit in self.record.current.edits.items() if path not in left}
        if not edits:
            reasons = " ".join(self.record.warnings.get("save", ()))
            raise RequestError("conflict", f"None of this task's changes can be undone. {reasons}")
        done = deepcopy(self.record)
        done.current.advance(event)
        with checkout_lock(self._records, Path(done.top)):
            steps = []
            edited = []
            for path, edit in edits.items():
                expected = edit.after if event == "undo" else edit.before
                wanted = edit.before if event == "undo" else edit.after
                is_reachable = not blocking_parent(self._root, path)
                mark = signature(self._root / path) if is_reachable else None
                found = version(self._root / path) if is_reachable else None
                if found == expected:
                    steps.append(Step(path, self._originals.path(wanted), mark))
                elif found != wanted:
                    edited.append(path)
            if edited := edited or obstacles(self._root, Rewrite(steps)):
                raise _edited_since(edited)
            try:
                write_atomically(self._records, done, self._root, Rewrite(steps))
            except Interfered as error:
                raise _edited_since([error.path]) from error
        self.record = done


def _edited_since(paths: list[str]) -> RequestError:
    return RequestError(
        "conflict",
        f"Nothing was changed, because these have been edited since: {listing(paths)}. "
        "Use the task's diff to make the change by hand.",
    )
