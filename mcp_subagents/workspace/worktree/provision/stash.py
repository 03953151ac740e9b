"""Keeps what a task installed or built from one of its runs to the next."""

import os
from collections.abc import Iterable

from mcp_subagents.util.files import blocking_parent, changed_at, listing, read_json, remove_tree, rename, write_json
from mcp_subagents.workspace.worktree.provision.base import Order, Provided
from mcp_subagents.workspace.worktree.provision.copying import statuses
from mcp_subagents.workspace.worktree.provision.ignored import free_parts
from mcp_subagents.workspace.worktree.provision.mounts import can_overlay
from mcp_subagents.workspace.worktree.provision.site import Site


def stash_changed(site: Site, ignored: Iterable[str], provided: Provided, since_ns: int) -> None:
    """Moves out of the worktree each ignored file or folder that is no longer as the user's was."""
    remove_tree(site.stash)
    kept = []
    for path in sorted({*ignored, *provided.not_work.private}.difference(provided.not_work.sealed)):
        own = site.folder / path
        if blocking_parent(site.folder, path) or blocking_parent(site.stash / "files", path):
            continue
        # Mounting an overlay changes the folder itself.
        times = (changed_at(it) for name, it in statuses(own) if name != str(own) or path not in provided.overlays)
        if os.path.lexists(own) and (path in provided.resumed or any(time > since_ns for time in times)):
            (site.stash / "files" / path).parent.mkdir(parents=True, exist_ok=True)
            rename(own, site.stash / "files" / path)
            kept.append(path)
    if kept:
        write_json(site.stash / "list", {path: path in provided.overlays for path in kept})


def note_touched(site: Site, base: str, paths: Iterable[str]) -> None:
    """Adds to the sources that the task has written. The first base stays, as the oldest output was built on it."""
    site.path.mkdir(exist_ok=True)  # A worktree of the first release has none.
    noted = read_json(site.touched) or {"base": base, "paths": []}
    write_json(site.touched, {"base": noted["base"], "paths": sorted({*noted["paths"], *paths})})


def as_when_built(site: Site, base: str, paths: set[str]) -> set[str]:
    """Those of `paths` that have had one content in all the task's runs, so that what it built from them is current."""
    noted = read_json(site.touched)
    return paths.difference(noted["paths"]) if noted and noted["base"] == base else set()


def provide_stashed(order: Order, provided: Provided) -> None:
    site = order.site
    files = site.stash / "files"
    is_overlay: dict[str, bool] = read_json(site.stash / "list") or {}
    copies = [path for path in is_overlay if not is_overlay[path] and os.path.lexists(files / path)]
    overlays = [path for path in is_overlay if is_overlay[path] and os.path.lexists(files / path)]
    # These hold only changes, which mean nothing without the user's folder beneath them.
    usable = [path for path in overlays if site.is_free(path) and (order.checkout.top / path).is_dir()]
    lowers = [order.checkout.top / path for path in usable]
    if usable and not (order.bubblewrap and can_overlay(order.bubblewrap, lowers, site)):
        usable = []
    if lost := set(overlays).difference(usable):
        provided.warnings.append(f"What the task changed in these could not be put back: {listing(lost)}.")
    for path in [*usable, *free_parts(files, copies, site, set())]:
        (site.folder / path).parent.mkdir(parents=True, exist_ok=True)
        rename(files / path, site.folder / path)
        provided.resumed.append(path)
    provided.overlays += usable
    provided.not_work.private += provided.resumed
    remove_tree(site.stash)
