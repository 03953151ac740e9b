"""Keeps the folders of ended runs for later ones, since checking out a large repository takes seconds.

A folder goes from `used` to `idle` once all that a run made or touched in it is deleted. What stays is exactly what git
checked out, so nothing of one task shows in the next. A folder is moved in or out under a lock, but cleared without
one: collecting it meanwhile only ends the clearing. All of it blocks.
"""

import hashlib
import logging
import os
import secrets
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.command import Git, split
from mcp_subagents.util.files import read_json, remove_tree, write_json
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.worktree.contents import index_file
from mcp_subagents.workspace.worktree.modes import folders_of

MAX_IDLE_SECONDS = 3 * 86_400
_MAX_USED_SECONDS = 3600
"""A folder that has waited so long to be cleared was left by a server that was killed."""
_MIN_FREE_BYTES = 5 << 30
_CONVERSIONS = r"^core\.(autocrlf|eol|symlinks|filemode|ignorecase|attributesfile|sparsecheckout)$"
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Label:
    """What a folder held when it was handed to an agent."""

    kind: str
    """Equal for folders of one checkout in which git writes a commit's files alike."""
    head: str
    start: str
    """The commit of its files."""
    file_mode: int
    """What a new file's or folder's permissions are, with those to execute."""
    max_idle: int
    filtered: list[str]
    """Tracked files that hold the user's content, which may be plain text, in place of what git checked out."""


def kind_of(git: Git, common_dir: Path, file_mode: int) -> str | None:
    """None for a sparse checkout, whose files depend on more than a commit."""
    settings = git.run("config", "--get-regexp", _CONVERSIONS, ok=(0, 1))
    if b"sparsecheckout true" in settings:
        return None
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    own = git.text("config", "--type=path", "core.attributesFile", ok=(0, 1)) or config_home / "git/attributes"
    rules = [file.read_bytes() for file in (common_dir / "info/attributes", git.cwd / own) if file.is_file()]
    return hashlib.sha256(repr((git.cwd, file_mode, settings, rules)).encode()).hexdigest()[:16]


def allow_reuse(records: Records, record: Record, label: Label) -> None:
    """Whatever changes in the folder from now on counts as the run's."""
    write_json(_label_file(records, record), asdict(label))


def hand_in(records: Records, record: Record, folder: Path) -> bool:
    """Takes an ended run's folder, for `clear_used`. False if it is not one to reuse."""
    label_file = _label_file(records, record)
    index = index_file(records, record.task_id)
    if not (label_file.is_file() and index.is_file()):
        return False
    used = records.area("used") / f"{record.task_id}-{secrets.token_hex(4)}"
    with records.reuse_lock():
        used.mkdir()
        folder.rename(used / "files")
        index.rename(used / "index")
        # Its time of writing goes with it. It comes last, and marks the whole as complete.
        label_file.rename(used / "label")
    return True


def clear_used(records: Records, record: Record) -> None:
    """Makes the folders that a task has handed in idle. Slow, and needs no lock."""
    for used in records.area("used").glob(f"{record.task_id}-*/label"):
        ours = records.area("used") / secrets.token_hex(8)
        try:
            used.parent.rename(ours)
            os.utime(ours)
            label = _read_label(ours)
            if shutil.disk_usage(ours).free >= _MIN_FREE_BYTES:
                tracked = split(record.checkout.objects().with_index(ours / "index").run("ls-files", "-z"))
                _Scrubber(ours, set(tracked).difference(label.filtered), label.file_mode).scrub()
                ours.rename(records.area("idle") / f"{label.kind}-{time.time_ns()}")
                for surplus in _newest_first(records)[label.max_idle :]:
                    _to_trash(records, surplus)
        except (OSError, WorkspaceError) as error:
            _log.info("The folder of task %s cannot be reused: %s", record.task_id, error)
        remove_tree(ours)
        collect(records)


def take(records: Records, kind: str, git: Git, head: str, folder: Path, index: Path) -> str | None:
    """Moves an idle folder to `folder`, which holds only a `.git`, and returns the commit whose files it has.

    Files that the last run touched are missing from it. `index` gets git's description of the others.
    """
    with records.reuse_lock():
        for idle in _newest_first(records):
            if idle.name.startswith(f"{kind}-") and (commit := _take_one(records, idle, git, head, folder, index)):
                return commit
    return None


def _take_one(records: Records, idle: Path, git: Git, head: str, folder: Path, index: Path) -> str | None:
    """None if `idle` has gone or is unusable."""
    ours = records.area("used") / secrets.token_hex(8)
    try:
        os.utime(idle)
        idle.rename(ours)
    except FileNotFoundError:
        return None
    try:
        label = _read_label(ours)
        _require_usable(ours, label, git, head)
    except (OSError, WorkspaceError) as error:
        _log.info("An idle folder cannot be reused: %s", error)
        _to_trash(records, ours)
        return None
    (folder / ".git").rename(ours / "files/.git")
    (ours / "files").replace(folder)
    shutil.move(ours / "index", index)
    remove_tree(ours)
    return label.start


def collect(records: Records, *, everything: bool = False) -> None:
    """Deletes the folders that have been idle for too long, and what killed servers left."""
    limits = {"idle": MAX_IDLE_SECONDS, "used": _MAX_USED_SECONDS}
    with records.reuse_lock():
        for area, seconds in limits.items():
            for folder in records.area(area).iterdir():
                with suppress(FileNotFoundError):
                    if everything or time.time() - folder.stat().st_mtime >= seconds:
                        _to_trash(records, folder)
    records.empty_trash("idle")


class _Scrubber:
    """Deletes all in a folder that is not a tracked file as it was handed over.

    No program can change a file's content, permissions, attributes or links and keep its `st_ctime`.
    """

    def __init__(self, used: Path, tracked: set[str], file_mode: int) -> None:
        self._used = used
        self._tracked = tracked
        self._folders = folders_of(tracked)
        self._handed_over_at = (used / "label").stat().st_mtime_ns
        self._folder_mode = stat.S_IFDIR | file_mode
        self._file_modes = (stat.S_IFREG | file_mode, stat.S_IFREG | file_mode & 0o666)

    def scrub(self) -> None:
        self._scrub_folder(str(self._used / "files"), "", is_touched=True)

    def _scrub_folder(self, folder: str, prefix: str, *, is_touched: bool) -> None:
        if is_touched:
            os.chmod(folder, 0o700)
        with os.scandir(folder) as listed:
            entries = list(listed)
        for entry in entries:
            path = prefix + entry.name
            status = entry.stat(follow_symlinks=False)
            is_old = status.st_ctime_ns < self._handed_over_at
            if not stat.S_ISDIR(status.st_mode):
                is_as_checked_out = status.st_mode in self._file_modes or stat.S_ISLNK(status.st_mode)
                if not (is_old and is_as_checked_out and path in self._tracked):
                    os.unlink(entry.path)
            elif path in self._folders:
                is_plain = is_old and status.st_mode == self._folder_mode
                self._scrub_folder(entry.path, f"{path}/", is_touched=not is_plain)
            else:
                remove_tree(Path(entry.path))
                if os.path.lexists(entry.path):
                    raise OSError(f"{entry.path} cannot be removed")
        if is_touched:
            self._renew(folder)

    def _renew(self, folder: str) -> None:
        """A folder has permissions and attributes of its own, so its entries move to a new one."""
        new = self._used / "new"
        new.mkdir()
        for name in os.listdir(folder):
            os.rename(os.path.join(folder, name), new / name)
        new.replace(folder)


def _read_label(folder: Path) -> Label:
    try:
        return Label(**read_json(folder / "label"))
    except (ValueError, TypeError) as error:
        raise WorkspaceError("Its label is damaged, or from another version.") from error


def _require_usable(folder: Path, label: Label, git: Git, head: str) -> None:
    """Nothing in it was flushed to the disk, so a power cut may have left any part empty or missing."""
    if not ((folder / "files").is_dir() and (folder / "index").is_file()):
        raise WorkspaceError("A part of it is missing.")
    # This lists nothing, and fails if the index cannot be read.
    git.with_index(folder / "index").run("ls-files", "--unmerged")
    if not all(_has_same_attributes(git, commit, head) for commit in {label.head, label.start}):
        raise WorkspaceError("The repository's attributes have changed.")


def _has_same_attributes(git: Git, old: str, new: str) -> bool:
    """Attributes decide on line ends and encodings. False also if git has pruned `old`."""
    return git.attempt("diff-tree", "-r", "--quiet", old, new, "--", "*.gitattributes", ok=(0, 1, 128)).code == 0


def _newest_first(records: Records) -> list[Path]:
    return sorted(records.area("idle").iterdir(), key=lambda folder: folder.name.partition("-")[2], reverse=True)


def _to_trash(records: Records, folder: Path) -> None:
    with suppress(FileNotFoundError):
        folder.rename(records.area("trash") / f"idle-{secrets.token_hex(4)}")


def _label_file(records: Records, record: Record) -> Path:
    return records.run_data(record.task_id) / "label"
