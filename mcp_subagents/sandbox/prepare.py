"""Turns a task's workspace and settings into the plan for each command, and tidies up after it. All of it blocks."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_subagents.process.environment import child_environment, without_keys
from mcp_subagents.process.namespaces import Namespaces
from mcp_subagents.sandbox.closed_paths import PolicyFiles, Repair
from mcp_subagents.sandbox.environment import in_worktree, project_variables
from mcp_subagents.sandbox.plan import (
    Areas,
    Backend,
    Network,
    Plan,
    access_to,
    at_checkouts_path,
    folder_scopes,
    lay_out,
)
from mcp_subagents.sandbox.scratch import Layer, Scratch
from mcp_subagents.sandbox.temp_home import PrivateFolder
from mcp_subagents.settings.home import Home
from mcp_subagents.settings.schema import ShellAccess
from mcp_subagents.util.files import is_real_folder
from mcp_subagents.workspace.view import Placement
from mcp_subagents.workspace.workspace import Workspace

_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    # Bytecode counts as fresh while its source has the same size and second, so a quick edit would go untested.
    "PYTHONDONTWRITEBYTECODE": "1",
}
_MAX_IGNORED_FOLDERS = 200
"""How many are opened one by one, where there can be no layer."""
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Prepared:
    """A command that is ready to start, and what has to be tidied after it."""

    argv: list[str]
    env: dict[str, str]
    made: list[Path] = field(default_factory=list)
    """Folders that were created only so that they could be granted, outermost first."""
    repairs: list[Repair] = field(default_factory=list)
    areas: Areas = field(default_factory=dict)
    """Where the command's writes last."""
    layer: Layer | None = None


@dataclass(slots=True)
class Tidied:
    """What had to be set right after a command."""

    notes: list[str] = field(default_factory=list)
    is_refused: bool = False
    """It changed what it must not, so it has failed whatever its exit code."""


class Preparer:
    def __init__(
        self, backend: Backend | None, home: Home, workspace: Workspace, access: ShellAccess, writable: bool
    ) -> None:
        self._backend = backend
        self._home = home
        self._workspace = workspace
        self._access = access
        self._writable = writable
        self._private: PrivateFolder | None = None
        self._scratch: Scratch | None = None
        self._can_layer = True
        self._extra: list[Path] | None = None
        self._lock = threading.Lock()

    def prepare(
        self, argv: Sequence[str], network: Network, workdir: Path, added: Mapping[str, str], within: Namespaces | None
    ) -> Prepared:
        """`within` is what the command's sandbox will start inside, under bubblewrap."""
        workspace = self._workspace
        if workspace.view:
            workspace.view.wait_until_ready()
        with self._lock:
            is_first = self._private is None
            private = self._private = self._private or PrivateFolder()
            env = self._environment(private, network, added)
            if self._backend is None:
                return Prepared(list(argv), env)
            if is_first and within:
                self._share_build_caches(private, env, within)
            prepared = Prepared([], env, layer=self._mount_layer(private, within) if within else None)
            wanted = self._writable_paths(has_layer=bool(prepared.layer))
            # Through a layer, a command can make its scope for itself, as a file or as a folder.
            missing = [folder for folder in wanted if not (prepared.layer and workspace.contains(folder))]
            prepared.made = [made for folder in missing for made in _make(folder)]
            if self._writable and not workspace.is_worktree:
                why = "sets policy, which an agent may not change"
                prepared.repairs.append(Repair(workspace, PolicyFiles(workspace), why))
            if self._writable and workspace.denied:
                prepared.repairs.append(denied := Repair(workspace, workspace.denied, "is closed to edits by a rule"))
                workspace = replace(workspace, frozen=(*workspace.frozen, *denied.before))
            workspace = replace(workspace, writable=self._writable)
            areas = lay_out(self._home, workspace, wanted)
            env |= private.cache_variables(
                env, lambda path: access_to(path, areas) == "write", network.open or bool(network.hosts)
            )
            own: Areas = {private.temp: "write", private.caches: "write"}
            prepared.areas = {**areas, **own}
        plan = Plan(argv, env, workdir, prepared.areas, private.path, network)
        if prepared.layer:
            direct = [folder for folder in wanted if areas.get(folder) == "write" and workspace.contains(folder)]
            sources = {workspace.boundary: prepared.layer.merged} | {folder: folder for folder in direct}
            through_layer = lay_out(self._home, workspace, [workspace.boundary, *wanted])
            plan = replace(plan, areas={**through_layer, **own}, sources=sources)
            prepared.areas = {**dict.fromkeys(workspace.scopes if self._writable else (), "write"), **prepared.areas}
        if workspace.view and workspace.view.placement is Placement.MOUNTED:
            plan = at_checkouts_path(plan, workspace)
        prepared.argv = self._backend.wrap(plan)
        return prepared

    def tidy(self, prepared: Prepared) -> Tidied:
        tidied = Tidied()
        if prepared.layer and self._scratch:
            dropped = self._scratch.settle(prepared.layer)
            tidied.notes += self._scratch.describe(dropped)
            tidied.is_refused = bool(dropped.changed)
        for folder in reversed(prepared.made):
            with suppress(OSError):
                if os.path.realpath(folder) == str(folder):
                    folder.rmdir()

        def can_write(path: Path) -> bool:
            return access_to(path, prepared.areas) == "write"

        if repairs := [line for repair in prepared.repairs for line in repair.undo_changes(can_write)]:
            tidied.notes += repairs
            tidied.is_refused = True
        return tidied

    def close(self) -> None:
        with self._lock:
            if self._scratch:
                self._scratch.close()
                self._scratch = None
            if self._private:
                self._private.remove()
                self._private = None

    def _environment(self, private: PrivateFolder, network: Network, added: Mapping[str, str]) -> dict[str, str]:
        workspace = self._workspace
        env = child_environment(self._access.shell_env) | _UNATTENDED | without_keys(workspace.env)
        env = in_worktree(workspace, env)
        env |= project_variables(workspace, env)
        env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(private.temp))
        if self._backend and "network" in self._backend.enforces and not network.open:
            # A proxy is out of reach, and clients would ask it even for the command's own loopback server.
            env = {name: value for name, value in env.items() if not name.upper().endswith("_PROXY")}
        return env | dict(added)

    def _share_build_caches(self, private: PrivateFolder, env: Mapping[str, str], within: Namespaces) -> None:
        """Commands get the user's, copy-on-write. Where that cannot be, they start with an empty one."""
        workspace = self._workspace
        # A layer is made from the worktree's mounts, not from the shell's.
        namespaces = workspace.mounts.namespaces if workspace.mounts and self._needs_layer else within
        for overlay in private.build_cache_overlays(env):
            areas = lay_out(self._home, workspace, self._extra_folders() if self._writable else ())
            # An overlay would also show what is hidden inside the folder.
            has_exceptions = any(overlay.lower in path.parents for path in areas)
            if access_to(overlay.lower, areas) != "read" or has_exceptions:
                continue
            try:
                namespaces.mount_overlays([overlay])
            except OSError as error:
                _log.info("Commands start without the cache in %s: %s", overlay.lower, error)

    @property
    def _needs_layer(self) -> bool:
        return not self._writable or self._workspace.is_scoped

    def _mount_layer(self, private: PrivateFolder, within: Namespaces) -> Layer | None:
        """None if the command may write to all of the workspace, or if there can be no overlay on that."""
        workspace = self._workspace
        if not (self._can_layer and self._needs_layer):
            return None
        self._scratch = self._scratch or Scratch(workspace, private.path, writable=self._writable)
        try:
            return self._scratch.mount(within)
        except OSError as error:
            _log.info("Commands cannot write caches outside their scopes: %s", error)
            self._can_layer = False
            return None

    def _writable_paths(self, *, has_layer: bool) -> list[Path]:
        if not self._writable:
            return []
        workspace = self._workspace
        folders = [*folder_scopes(workspace), *self._extra_folders()]
        if not has_layer:
            folders += filter(os.path.isfile, workspace.scopes)
        if workspace.view and workspace.is_scoped:
            # Scopes bind the work, of which ignored files are no part. A layer opens all but those that are mounted.
            overlays = workspace.mounts.overlays if workspace.mounts else ()
            private = workspace.view.provisions().private
            others = () if has_layer else sorted(filter(is_real_folder, private), key=_depth)
            folders += [*overlays, *others[:_MAX_IGNORED_FOLDERS]]
        return folders

    def _extra_folders(self) -> list[Path]:
        """`shell_writable`, resolved once: before any command of ours could have planted a link."""
        if self._extra is None:
            self._extra = []
            for entry in map(os.path.expanduser, self._access.shell_writable):
                path = Path(os.path.realpath(self._workspace.cwd / entry))
                # A link in the repository must not lead a relative entry out of the workspace.
                if os.path.isabs(entry) or self._workspace.contains(path):
                    self._extra.append(path)
        return self._extra


def _depth(path: Path) -> int:
    return len(path.parts)


def _make(folder: Path) -> list[Path]:
    made = []
    if os.path.realpath(folder) == str(folder):
        for missing in reversed([path for path in (folder, *folder.parents) if not os.path.lexists(path)]):
            with suppress(OSError):
                missing.mkdir()
                made.append(missing)
    return made
