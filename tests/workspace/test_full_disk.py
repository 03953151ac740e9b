"""Real full disks: a small tmpfs, mounted in a namespace of the test's own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from mcp_subagents.errors import WorkspaceError
from mcp_subagents.settings.home import Home
from tests.support.repos import make_repo
from tests.support.worktrees import Job, assert_tidy, changes, contents

pytestmark = pytest.mark.linux

KB = 1024


def test_a_full_disk_loses_nothing(tmp_path):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    argv = ["unshare", "-rm", sys.executable, "-m", "tests.workspace.test_full_disk", tmp_path.resolve()]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def small_disk(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], check=True)
    return folder


def fill(path, leaving=0):
    with open(path, "wb", buffering=0) as file:
        with suppress(OSError):
            for _ in range(4 * KB):
                file.write(b"x" * 4 * KB)
        file.truncate(max(file.tell() - leaving, 0))


def work_is_shown_as_unsaved_and_applied_once_there_is_room(home, repo):
    job = Job(home, repo, "t1").open().write({"w.txt": "work\n"})
    fill(job.root / "run.log")
    job.end()
    work = job.workspaces.get("t1", has_ended=True)
    assert (work.status, work.folder) == ("unsaved", job.root), work
    assert "disk is full, and the largest files there are run.log (" in work.warnings[-1], work
    (job.root / "run.log").unlink()
    assert changes(job.apply()) == {"w.txt": "added"}
    assert (repo / "w.txt").read_text() == "work\n"


def a_discard_frees_the_disk(home, repo):
    job = Job(home, repo, "t2").open()
    fill(job.root / "run.log")
    job.end()
    job.discard()
    assert os.statvfs(home.state_dir).f_bavail
    assert job.workspaces.housekeeping.forget("t2")
    assert_tidy(home, repo)


def an_apply_changes_everything_or_nothing(home, repo):
    job = Job(home, repo).open().write({"grows": b"G" * 300 * KB, "shrinks": b"s", "new/file": b"n" * 200 * KB})
    wanted = contents(job.shell("rm goes").root)
    job.end()
    before = contents(repo)
    for free in range(0, 900 * KB, 150 * KB):
        fill(repo.parent / "filler", leaving=free)
        with suppress(WorkspaceError):
            job.apply()
            break
        assert contents(repo) == before, free
    assert free and contents(repo) == wanted


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    state = small_disk(scratch / "state")
    project = make_repo(scratch / "project", {".gitignore": "*.log\n"})
    work_is_shown_as_unsaved_and_applied_once_there_is_room(Home(state, state), project)
    a_discard_frees_the_disk(Home(state, state), project)
    files = {"goes": b"d" * 100 * KB, "grows": b"g", "shrinks": b"S" * 200 * KB}
    project = make_repo(small_disk(scratch / "disk") / "project", files)
    an_apply_changes_everything_or_nothing(Home(scratch / "home", scratch / "home"), project)
