"""Prepares a worktree: the user's files, the task's saved work, and what is needed to run them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from mcp_subagents.git.command import Git
from mcp_subagents.git.filters import hiding_filters
from mcp_subagents.git.trees import Caps, filtered
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.settings.schema import Settings
from mcp_subagents.util.files import blocking_parent, look
from mcp_subagents.workspace.disk import usual_mode
from mcp_subagents.workspace.needs import Needs
from mcp_subagents.workspace.record import Record, Records
from mcp_subagents.workspace.view import Placement
from mcp_subagents.workspace.worktree import idle
from mcp_subagents.workspace.worktree.baseline import head_of
from mcp_subagents.workspace.worktree.checking_out import check_out, move_files, show_users_index
from mcp_subagents.workspace.worktree.contents import NotWork, index_file
from mcp_subagents.workspace.worktree.folders import (
    git_dir_of,
    register,
    site_of,
    store_provided,
)
from mcp_subagents.workspace.worktree.last_steps import LastSteps
from mcp_subagents.workspace.worktree.provision import repository
from mcp_subagents.workspace.worktree.provision.base import Order, Provided, Provisioner
from mcp_subagents.workspace.worktree.provision.copying import Copier
from mcp_subagents.workspace.worktree.provision.exclusions import Exclusions
from mcp_subagents.workspace.worktree.provision.filtered import provide_filtered
from mcp_subagents.workspace.worktree.provision.ignored import ignored_paths, plan_overlays, provide_ignored
from mcp_subagents.workspace.worktree.provision.included import provide_included
from mcp_subagents.workspace.worktree.provision.neighbours import provide_neighbours
from mcp_subagents.workspace.worktree.provision.relocation import Relocation
from mcp_subagents.workspace.worktree.provision.stash import provide_stashed
from mcp_subagents.workspace.worktree.provision.submodules import provide_submodules, submodules_of
from mcp_subagents.workspace.worktree.refs import sync_refs
from mcp_subagents.workspace.worktree.rounds import continues_round, start_round
from mcp_subagents.workspace.worktree.views import placement_of

_LARGE_INDEX_BYTES = 200_000
"""About 2,000 files. A smaller repository is checked out as fast as a folder is reused."""
# The first to provide a path wins, but for the included files.
_PROVISIONERS: tuple[Provisioner, ...] = (
    provide_filtered,
    provide_submodules,
    provide_stashed,
    provide_ignored,
    provide_included,
    provide_neighbours,
)


@dataclass(frozen=True, slots=True)
class Prepared:
    """A folder whose files can be read."""

    notes: list[str]
    """What the agent must be told."""
    not_work: NotWork
    last_steps: LastSteps


def prepare(
    records: Records, record: Record, settings: Settings, needs: Needs, before_long_wait: Callable[[], None]
) -> Prepared:
    """Makes the folder of a record in the phase `opening`. `Prepared.last_steps` must follow.

    `before_long_wait` is called for a large repository, once git knows the folder.
    """
    git = record.checkout.git()
    site = site_of(records, record)
    keeps_base = continues_round(record, git)
    head = record.current.head if keeps_base else head_of(git)
    inside = register(records, record, git, head)
    handed_over = index_file(records, record.task_id)
    file_mode = usual_mode(records.run_data(record.task_id))
    is_large = _is_large(record)
    if is_large:
        before_long_wait()
    max_idle = settings.worktree_idle_folders if is_large else 0
    kind = idle.kind_of(git, record.checkout.common_dir, file_mode) if max_idle and file_mode else None
    with ThreadPoolExecutor(2) as pool:
        # Checking out takes most of the time, so the user's files are looked at meanwhile.
        checked_out = pool.submit(check_out, records, inside, handed_over, head, kind)
        ignored = pool.submit(ignored_paths, git)
        notes = [] if keeps_base else start_round(records, record, git, head, Caps.of(settings))
        records.write(record)
        sync_refs(records, record, git)
        order = _order(records, record, git, settings, needs, ignored.result())
        if not checked_out.done():
            plan_overlays(order)
        move_files(inside, handed_over, checked_out.result(), order.start)

    _make_project_folder(site.folder, record)
    provided = Provided()
    for provide in _PROVISIONERS:
        provide(order, provided)
    show_users_index(inside, handed_over, git_dir_of(records, record) / "index", record.current, provided.filtered)
    if not keeps_base:
        repository.set_aside(site)
    has_new_git = not site.git.exists()
    repository.provide_repositories(record.checkout, inside, provided.submodules, site)
    store_provided(records, record, provided)
    record.warnings["contents"] = provided.warnings
    label = idle.Label(kind, head, order.start, file_mode, max_idle, provided.filtered) if kind and file_mode else None
    last_steps = LastSteps(
        records=records,
        record=deepcopy(record),
        inside=inside,
        provided=provided,
        file_mode=file_mode,
        has_new_git=has_new_git,
        label=label,
        is_slow=is_large,
    )
    return Prepared([*notes, *record.warnings.get("base", ()), *provided.warnings], provided.not_work, last_steps)


def _order(records: Records, record: Record, git: Git, settings: Settings, needs: Needs, ignored: list[str]) -> Order:
    site = site_of(records, record)
    top = Path(record.top)
    project = Path(record.project)
    ours = (records.home.config_dir.resolve(), records.home.state_dir.resolve(), *needs.hidden)
    is_mounted = placement_of(records, top, needs) is Placement.MOUNTED
    start = record.current.work or record.current.base
    filters = hiding_filters(git)
    return Order(
        checkout=record.checkout,
        git=git,
        project=project,
        base=record.current.base,
        start=start,
        ignored=[*ignored, *record.current.environments],
        filters=filters,
        filtered=filtered(git, filters),
        submodules=submodules_of(git, start),
        site=site,
        exclusions=Exclusions(top, project, needs.policy or Policy(settings), settings.worktree_exclude, ours),
        copier=Copier(record.checkout.git_dir / "HEAD", site.path, settings.worktree_copy_mb),
        bubblewrap=needs.bubblewrap if is_mounted else None,
        relocation=None if is_mounted else Relocation(top, site.folder),
    )


def _is_large(record: Record) -> bool:
    index = look(record.checkout.git_dir / "index")
    return index is not None and index.st_size >= _LARGE_INDEX_BYTES


def _make_project_folder(folder: Path, record: Record) -> None:
    """Git has none for a project that has no files yet."""
    project = Path(record.project).relative_to(record.top)
    if not blocking_parent(folder, f"{project.as_posix()}/"):
        (folder / project).mkdir(parents=True, exist_ok=True)
