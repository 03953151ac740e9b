"""A task's files on a node: the mirror, its git repository, and the cache that a repository's tasks share."""

import os
import secrets
import time
from pathlib import Path

from mcp_subagents.cluster.messages import Changes, Collected, Version
from mcp_subagents.cluster.objects import Objects
from mcp_subagents.cluster.tree import Tree, record_changes, untracked_files
from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.command import Git, joined
from mcp_subagents.settings.home import Home
from mcp_subagents.util.files import remove_tree
from mcp_subagents.util.locks import claim, claimed_here, give_up
from mcp_subagents.workspace.view import Placement, Provisions, View
from mcp_subagents.workspace.workspace import Workspace

_DAY = 86_400
_CACHE_DAYS = 14
_INIT = ("init", "--quiet", "--template=", "--initial-branch=main", "--object-format=sha1")
_AGENTS_SETTINGS = "[user]\n\tname = mcp-subagents\n\temail = mcp-subagents@localhost\n[gc]\n\tauto = 0\n"


class NodeFiles:
    """Keeps one mirror in the node's state folder, which sandboxes hide from other tasks. Its methods block."""

    def __init__(self, home: Home, repository: str, project: str) -> None:
        self._mirrors = home.state("mirrors").resolve()
        self._caches = home.state("mirror-caches").resolve()
        self._site = self._mirrors / secrets.token_hex(4)
        claim(self._site.with_suffix(".lock"))
        self._remove_abandoned()
        self.objects = Objects(self._caches / repository)
        top = self._site / "files"
        (top / project).mkdir(parents=True)
        self.workspace = self._workspace(top, project)
        self._tree = Tree(self.workspace)
        self._files: dict[str, Version] = {}
        """As they were when the server last heard of them."""
        self._has_commit = False
        # Commands can write to their own metadata, so files are listed with another, whose index stays empty.
        Git(self._site).run(*_INIT, "--bare", "listing")
        self._listing = Git.at(top, self._site / "listing", top).with_settings({"core.excludesFile": os.devnull})

    def update(self, changes: Changes) -> None:
        for path, reason in self._tree.change(changes, self.objects).items():
            raise WorkspaceError(f"{path} could not be written on the node: {reason}.")
        record_changes(self._files, changes)
        if not self._has_commit:
            self._commit()
            self._has_commit = True

    def collect(self) -> Collected:
        """The contents go to the cache, where they cannot change while the server fetches them."""
        scan = self._tree.scan(untracked_files(self._listing) | self._files.keys())
        changes = scan.changes_since(self._files)
        for path, version in list(changes.items()):
            try:
                if version and not self.objects.has(version.digest):
                    changes[path] = self._tree.copy_into(self.objects, path)
            except OSError:
                del changes[path]
                scan.unreadable.add(path)
        record_changes(self._files, changes)
        return Collected(changes=changes, unreadable=sorted(scan.unreadable))

    def remove(self) -> None:
        remove_tree(self._site)
        give_up(self._site.with_suffix(".lock"))
        stamp = self._caches / "pruned"
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > _DAY:
            stamp.touch()
            Objects(self._caches).prune(_CACHE_DAYS * _DAY)

    def _workspace(self, top: Path, project: str) -> Workspace:
        git = self._site / "git"
        repositories = {self.objects.folder: self.objects.folder}
        provisions = Provisions(git_settings=(), repositories=repositories, private=(), mounts=None)
        view = View(
            placement=Placement.BESIDE,
            site=self._site,
            git=git,
            provisions=lambda: provisions,
            relocate=dict,
            names_checkout=lambda text: False,
            wait_until_ready=lambda: None,
            known_status=lambda: None,
            before_verify=lambda: None,
        )
        # The user's checkout is on another machine, so a path that does not exist stands for it.
        checkout = self._site / "checkout"
        return Workspace(top / project, top, checkout / project, checkout, writable=True, view=view)

    def _commit(self) -> None:
        """Runs before any command has. The history stays behind, as it could hold files that rules close."""
        top = self.workspace.boundary
        folder = self._site / "git"
        Git(top).run(*_INIT, f"--separate-git-dir={folder}")
        (folder / "objects/info/alternates").write_bytes(os.fsencode(self.objects.folder) + b"\n")
        with open(folder / "config", "a", encoding="utf-8") as config:
            config.write(_AGENTS_SETTINGS)
        git = Git.at(top, folder, top)
        git.run("update-index", "--add", "-z", "--stdin", stdin=joined(sorted(self._files)))
        git.run("update-ref", "HEAD", git.text("commit-tree", "-m", "The task's files", git.text("write-tree")))

    def _remove_abandoned(self) -> None:
        """Ray ends the actor of a server that has died, and leaves it no time to tidy up."""
        for site in self._mirrors.iterdir():
            lock = site.with_suffix(".lock")
            if site.is_dir() and not claimed_here(lock) and claim(lock):
                remove_tree(site)
                give_up(lock)
