"""Describes a worktree to the tools and sandboxes that work in it."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.git.lfs import checkout_environment
from mcp_subagents.util.files import signature
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.status import status_of_checkout
from mcp_subagents.workspace.view import Placement, Provisions, View
from mcp_subagents.workspace.workspace import Workspace, WriteObserver, resolve_scopes
from mcp_subagents.workspace.worktree import pending
from mcp_subagents.workspace.worktree.checking_out import status_at_start
from mcp_subagents.workspace.worktree.contents import handed_over_at, index_file, load_contents
from mcp_subagents.workspace.worktree.folders import git_dir_of, load_provided, registered_git, site_of
from mcp_subagents.workspace.worktree.provision import repository
from mcp_subagents.workspace.worktree.provision.base import Provided
from mcp_subagents.workspace.worktree.provision.ignored import holds_home
from mcp_subagents.workspace.worktree.provision.mounts import mount
from mcp_subagents.workspace.worktree.provision.relocation import Relocation, install_python_hook, relocated_environment
from mcp_subagents.workspace.worktree.provision.times import backdated, make_newest, unlike_the_users

_DETACHED = "## HEAD (no branch)"


def workspace_of(
    records: Records,
    record: Record,
    scopes: Sequence[str],
    observer: WriteObserver,
    needs: Needs,
    provisions: Future[Provisions],
) -> Workspace:
    """The workspace in a folder that git knows. Without `scopes`, its files need not be there yet."""
    folder = records.folder(record.task_id)
    project = Path(record.project)
    top = Path(record.top)
    root = folder / project.relative_to(top)
    return Workspace(
        cwd=root,
        boundary=folder,
        user_project=project,
        user_boundary=top,
        writable=True,
        scopes=resolve_scopes(root, scopes),
        git_dirs=(git_dir_of(records, record), record.checkout.common_dir),
        env=checkout_environment(record.checkout.git_dirs),
        view=_view(records, record, needs, provisions),
        observer=observer,
    )


def mount_provisions(records: Records, record: Record, needs: Needs) -> Provisions:
    """Makes a folder that was prepared for this run or an earlier one fit for commands."""
    site = site_of(records, record)
    top = Path(record.top)
    root = site.folder / Path(record.project).relative_to(top)
    if root.resolve() != root or not root.is_dir():
        raise WorkspaceError("This task replaced the project's own folder. Discard it and start a new one.")
    provided = load_provided(records, record) or Provided()
    if not site.git.exists():
        # The folder is one that the first release left unsaved.
        inside = registered_git(records, record, record.checkout.git())
        repository.provide_repositories(record.checkout, inside, (), site)
    repository.point_at(site.folder, site.git / repository.MAIN)
    install_python_hook(top, site)
    mounts = None
    if provided.overlays:
        if not needs.bubblewrap:
            raise WorkspaceError("This task's folder was made for bubblewrap, which is no longer in force.")
        mounts = mount(needs.bubblewrap, top, provided.overlays, site)
    return Provisions(
        git_settings=tuple(repository.settings_files(site)),
        repositories={link: link.resolve() for link in site.repositories.iterdir()},
        private=tuple(site.folder / path for path in provided.not_work.private),
        mounts=mounts,
    )


def placement_of(records: Records, top: Path, needs: Needs) -> Placement:
    if holds_home(top):
        return Placement.BESIDE
    # A mount over the checkout would cover a state folder inside it, and the agent's git with that.
    if needs.bubblewrap and not records.home.state_dir.resolve().is_relative_to(top):
        return Placement.MOUNTED
    return Placement.APART


def _view(records: Records, record: Record, needs: Needs, provisions: Future[Provisions]) -> View:
    site = site_of(records, record)
    top = Path(record.top)
    project = Path(record.project)

    def wait_until_ready() -> None:
        provisions.result()
        pending.wait(site.path)

    def before_verify() -> None:
        wait_until_ready()
        if provisions.result().private:
            _outdate_users_builds(records, record, has_overlays=provisions.result().mounts is not None)

    def known_status() -> list[str] | None:
        if provisions.done() and not pending.exist(site.path):
            return None
        if not record.current.base:
            return [_DETACHED, *status_of_checkout(project)[1:]]
        return [_DETACHED, *status_at_start(record.checkout.git(), record.current, project.relative_to(top))]

    return View(
        placement=placement_of(records, top, needs),
        site=site.path,
        git=site.git,
        provisions=provisions.result,
        relocate=partial(relocated_environment, checkout=top, site=site),
        names_checkout=Relocation(top, site.folder).is_needed_by,
        wait_until_ready=wait_until_ready,
        known_status=known_status,
        before_verify=before_verify,
    )


def _outdate_users_builds(records: Records, record: Record, *, has_overlays: bool) -> None:
    """Keeps a build tool from taking what the user has built for the agent's code."""
    index = index_file(records, record.task_id)
    git = registered_git(records, record, record.checkout.git()).with_index(index)
    sources = backdated(git, handed_over_at(records, record.task_id))
    if has_overlays:
        # An overlay shows the user's folder as it is now. What they built after the agent's edit would seem current.
        sources |= unlike_the_users(git, Path(record.top))
    # These are known not to be work only for as long as nothing touches them.
    contents = load_contents(records, record.task_id)
    from_setup = {path for path, found in contents.setup.items() if found == signature(git.cwd / path)}
    make_newest(git.cwd, sources.difference(contents.not_work.sealed, from_setup))
