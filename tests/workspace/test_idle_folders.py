"""A large repository's folders are reused, and nothing of one task shows in the next."""

import os
import subprocess
import sys
import threading
import time

import pytest

from mcp_subagents.workspace.status import describe
from mcp_subagents.workspace.worktree import idle, pending, prepare
from tests.support.repos import git, write_files
from tests.support.worktrees import Job, assert_tidy, changes, contents

pytestmark = pytest.mark.posix


@pytest.fixture(autouse=True)
def large(monkeypatch, repo):
    monkeypatch.setattr(prepare, "_LARGE_INDEX_BYTES", 0)
    monkeypatch.setattr(idle, "_MIN_FREE_BYTES", 0)
    write_files(repo, {f"{folder}/{name}": f"{folder}{name}\n" for folder in "abcde" for name in "12"})
    write_files(repo, {".gitignore": "out\n", "out": "built\n"})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "More")
    for file in repo.glob("?/?"):
        os.utime(file, (1000, 1000))
    git(repo, "status")


def idle_folders(home):
    return list(home.state_dir.glob("work/idle/*"))


def test_the_next_task_gets_the_folder_with_exactly_the_users_files(home, repo):
    first = Job(home, repo).open().shell("true")
    untouched = os.stat(first.root / "e/1")
    first.shell(
        "echo A1 > a/1; touch -r a/2 a/1; chmod 600 a/2; mv b x; mv c b; mv x c; rm -r src; ln -s / src; git init -q d;"
        "chmod 700 d; mkdir -p empty new/out; mkfifo pipe; echo mine > out; ln README.md new/link"
    )
    if sys.platform == "linux":
        for path in (first.root, first.root / "d/1", first.root / "d"):
            os.setxattr(path, "user.mark", b"1")
    first.end()
    git(repo, "mv", "README.md", "README")
    write_files(repo, {"README.md/inner": "", "e/2": "edited\n"})
    os.utime(repo / "d/2", (2000, 2000))
    git(repo, "status")

    second = Job(home, repo, "t2").open().shell("git status --short")

    assert second.output == git(repo, "status", "--short")
    assert contents(second.root) == contents(repo)
    assert os.stat(second.root / "e/1").st_ctime_ns == untouched.st_ctime_ns
    assert [(second.root / name).stat().st_mtime for name in ("a/1", "d/2")] == [1000, 2000]
    assert not (second.root / "d/.git").exists()
    if sys.platform == "linux":
        assert not any("user.mark" in os.listxattr(path) for path in (second.root, *second.root.rglob("*")))
    assert changes(second.write({"b/1": "new\n"}).end()) == {"b/1": "modified"}


def test_a_continued_tasks_work_and_a_damaged_folder_do_not_show_either(home, repo):
    job = Job(home, repo)
    job.open().shell("echo secret > a/new; echo changed > a/1; rm b/1; chmod 600 c/1").end()
    job.open().shell("true").end()
    [folder] = idle_folders(home)
    (folder / "files/e/1").unlink()

    second = Job(home, repo, "t2").open().shell("true")

    assert contents(second.root) == contents(repo) and idle_folders(home) == []
    assert second.end().files == ()


@pytest.mark.parametrize("damage", [": > label", "rm label", ": > index", "rm index", "rm -r files"])
def test_a_folder_that_a_power_cut_has_spoilt_costs_no_task(home, repo, damage):
    Job(home, repo).open().shell("true").end()
    [folder] = idle_folders(home)
    subprocess.run(damage, shell=True, cwd=folder, check=True)

    assert contents(Job(home, repo, "t2").open().shell("true").root) == contents(repo)
    assert idle_folders(home) == []


@pytest.mark.parametrize("change", ["attributes", "setting"])
def test_a_folder_is_not_reused_once_git_would_write_its_files_differently(home, repo, change):
    Job(home, repo).open().shell("true").end()
    if change == "setting":
        git(repo, "config", "core.autocrlf", "true")
    else:
        write_files(repo, {".gitattributes": "* text eol=crlf\n"})
        git(repo, "add", ".gitattributes")
        git(repo, "commit", "-qm", "Convert")

    assert (Job(home, repo, "t2").open().shell("true").root / "e/1").read_bytes() == b"e1\r\n"


def test_an_idle_folder_holds_no_plain_text_from_behind_a_filter(home, repo):
    for direction in ("clean", "smudge"):
        git(repo, "config", f"filter.crypt.{direction}", "tr a-z n-za-m")
    write_files(repo, {".gitattributes": "secret filter=crypt\n", "e/secret": "plain\n"})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Encrypt")

    first = Job(home, repo).open().shell("cat e/secret")
    first.end()

    [folder] = idle_folders(home)
    assert first.output == "plain\n" and sorted(os.listdir(folder / "files/e")) == ["1", "2"]
    assert Job(home, repo, "t2").open().shell("cat e/secret").output == "plain\n"


def test_idle_folders_are_bounded_and_collected(home, repo):
    jobs = [Job(home, repo, f"t{number}", worktree_idle_folders=2).open().shell("true") for number in range(3)]
    for job in jobs:
        job.end()
    old, new = idle_folders(home)

    os.utime(old, (1, 1))
    jobs[0].workspaces.housekeeping.sweep(lambda task_id: False)
    assert idle_folders(home) == [new]
    jobs[0].workspaces.housekeeping.collect_idle(everything=True)
    assert idle_folders(home) == []
    assert_tidy(home, repo)


def test_collecting_everything_takes_what_a_killed_server_left(home, repo):
    job = Job(home, repo).open().shell("true")
    job.end()
    [folder] = idle_folders(home)
    left = folder.rename(home.state_dir / "work/used/left")
    os.utime(left)

    job.workspaces.housekeeping.collect_idle(everything=False)
    assert left.exists()
    job.workspaces.housekeeping.collect_idle(everything=True)
    assert not left.exists()
    assert_tidy(home, repo)


@pytest.mark.parametrize("is_verified", [False, True])
def test_an_edit_that_keeps_size_and_time_is_seen_in_the_second_of_the_hand_over(home, repo, is_verified):
    time.sleep(1 - time.time() % 1)  # Git compares times in whole seconds.
    job = Job(home, repo).open().shell("printf X | dd of=a/1 conv=notrunc; touch -r a/2 a/1")

    if is_verified:
        job.workspace.view.before_verify()
        assert (job.root / "a/1").stat().st_mtime > (job.root / "out").stat().st_mtime
        assert (job.root / "a/2").stat().st_mtime == 1000

    assert changes(job.end()) == {"a/1": "modified"}


def test_the_status_is_known_before_the_last_steps_and_a_write_waits_for_them(home, repo, tmp_path):
    write_files(repo, {"a/1": "staged\n", "b/1": "edited\n", "new": ""})
    git(repo, "add", "a/1")
    (repo / "c/1").chmod(0o600)
    busy = threading.Event()
    pending.begin(tmp_path, busy.wait)
    try:
        job = Job(home, repo).open()
        early = describe(job.workspace)
    finally:
        busy.set()

    assert job.write({}).root.joinpath("c/1").stat().st_mode & 0o777 == 0o600
    assert early == describe(job.workspace) == "## HEAD (no branch)\nM  a/1\n M b/1\n?? new"
    assert job.end().files == ()
