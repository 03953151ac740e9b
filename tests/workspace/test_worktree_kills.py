"""Real SIGKILLs, just before each change to a file and each start of git."""

import itertools
import os
import signal

import pytest

from mcp_subagents.workspace.manager import Workspaces
from tests.support.repos import git, write_files
from tests.support.worktrees import Job, assert_tidy, changes, contents, spawn

pytestmark = pytest.mark.posix

# Each line of input runs in a fork that is killed at the given step, which saves starting Python every time.
VICTIMS = """
    import git, filelock, mcp_subagents.workspace.in_place.in_place, mcp_subagents.workspace.worktree.worktree
    Job(home, Path(args[0]), "warm", "none").open().end()
    for line in sys.stdin:
        step, folder, task_id, action = line.split("|")
        if not (child := os.fork()):
            job = Job(home, Path(args[0]), task_id)
            arm = lambda: kill_at(int(step), folder)
            exec(action)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
# CI takes a sample of the steps in a long sequence, and the opt-in run takes them all.
STRIDES = [5, pytest.param(1, marks=pytest.mark.crash)]


@pytest.fixture
def was_killed(home, repo):
    with spawn(VICTIMS, repo) as process:

        def run(step, folder, task_id, action):
            process.stdin.write(f"{step}|{folder}|{task_id}|{action}\n".encode())
            process.stdin.flush()
            code = int(process.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return code != 0

        yield run


def sweep(home):
    Workspaces(home).housekeeping.sweep(lambda task_id: False)


@pytest.mark.parametrize("stride", [2, STRIDES[1]])
def test_a_kill_in_mid_apply_is_rolled_back_or_finished(home, repo, was_killed, stride):
    job = Job(home, repo).open().shell("rm -r src; echo file > src; mkdir -p a/b; echo 1 > a/b/c; echo 2 > README.md")
    before, after = contents(repo), contents(job.root)
    job.end()
    torn = 0
    for step in itertools.count(1, stride):
        killed = was_killed(step, repo.parent.anchor if stride == 1 else repo, "t1", "arm(); job.apply()")
        torn += contents(repo) not in (before, after)
        sweep(home)
        if job.workspaces.get("t1").status == "applied":
            break
        assert killed and contents(repo) == before
    assert torn >= 2 and contents(repo) == after
    assert_tidy(home, repo)


def test_rolling_back_spares_an_edit_made_after_the_kill(home, repo, was_killed):
    job = Job(home, repo)
    job.run({"README.md": "agent\n", "b.txt": "agent\n", "src/app.py": "agent\n"})
    assert was_killed(1, "/", "t1", KILL_AT_THIRD_WRITE)
    assert (repo / "README.md").read_text() == (repo / "b.txt").read_text() == "agent\n"
    write_files(repo, {"README.md": "user\n"})
    # The next task must not start from half an apply, even before any sweep.
    assert not (Job(home, repo, "t2").open().root / "b.txt").exists()
    assert git(repo, "status", "--short") == " M README.md\n"
    assert (repo / "README.md").read_text() == "user\n"


KILL_AT_THIRD_WRITE = "kill_before_replacing('app.py'); job.apply()"


def test_rolling_back_spares_what_was_committed_after_the_kill_and_the_task_says_so(home, repo, was_killed):
    job = Job(home, repo)
    job.run({"README.md": "agent\n", "b.txt": "agent\n", "src/app.py": "agent\n"})
    assert was_killed(1, "/", "t1", KILL_AT_THIRD_WRITE)
    git(repo, "commit", "-qm", "Mine", "README.md")
    sweep(home)
    assert git(repo, "status", "--short") == ""
    assert "An apply began and has not finished" in job.workspaces.get("t1").warnings[-1]
    assert job.apply().warnings == ()
    assert git(repo, "status", "--short") == " M src/app.py\n?? b.txt\n"


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.crash)])
def test_a_kill_in_mid_commit_leaves_all_of_it_or_none(home, repo, was_killed, stride):
    git(repo, "config", "user.name", "Pat")
    git(repo, "config", "user.email", "pat@example.invalid")
    job = Job(home, repo)
    job.run({"README.md": "agent\n", "new/b.txt": "agent\n"})
    for step in itertools.count(30, stride):
        killed = was_killed(step, "/", "t1", "arm(); job.apply(commit='Work')")
        sweep(home)
        assert git(repo, "status", "--short") == ""
        if not killed or git(repo, "log", "-1", "--format=%s") == "Work\n":
            break
    assert step > 30
    assert job.apply(commit="Work").status == "applied"
    assert git(repo, "log", "--format=%s") == "Work\nStart\n"
    assert git(repo, "show", "HEAD:new/b.txt") == "agent\n"
    assert_tidy(home, repo)


@pytest.mark.parametrize("stride", STRIDES)
def test_a_kill_in_mid_save_or_mid_clean_loses_nothing(home, repo, was_killed, stride):
    for step in itertools.count(1, stride):
        job = Job(home, repo, f"t{step}")
        killed = was_killed(step, "/", job.id, "job.open().write({'a.txt': 'work'}); arm(); job.end()")
        sweep(home)
        assert changes(job.workspaces.get(job.id)) == {"a.txt": "added"}
        assert git(repo, "show", f"agent/{job.id}:a.txt") == "work"
        assert job.workspaces.housekeeping.forget(job.id, force=True)
        if not killed:
            break
    assert step > 15
    assert_tidy(home, repo)


@pytest.mark.parametrize("stride", STRIDES)
@pytest.mark.parametrize("status", ["ready", "conflict"])
def test_a_kill_in_mid_open_keeps_earlier_work(home, repo, was_killed, status, stride):
    job = Job(home, repo)
    job.run({"README.md": "agent\n", "a.txt": "work"})
    if status == "conflict":
        write_files(repo, {"README.md": "user\n"})
        job.apply()
    for step in itertools.count(1, stride):
        killed = was_killed(step, "/", "t1", "arm(); job.open()")
        # Every other time, the next open has to cope without a sweep.
        if step % 2 or not killed:
            sweep(home)
            assert os.listdir(home.state("worktrees")) == []
            assert job.workspaces.get("t1").status == status
            assert git(repo, "show", "agent/t1:a.txt") == "work"
        if not killed:
            break
    job.run({"README.md": "resolved\n"})
    assert job.apply().status == "applied" and (repo / "a.txt").exists()
    assert_tidy(home, repo)
