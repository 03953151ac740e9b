import hashlib
import os
import shutil

import pytest

from mcp_subagents.sandbox.shell import open_shell
from mcp_subagents.workspace.workspace import reading_workspace
from tests.support.repos import git, write_files
from tests.support.sandboxes import use
from tests.support.worktrees import Job

CONTENT = b"\0large"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(CONTENT).hexdigest()}\nsize 6\n"


def commit_large_file(repo):
    write_files(repo, {".gitattributes": "*.bin filter=lfs -text\n", "m.bin": CONTENT})
    os.utime(repo / "m.bin", (1, 1))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add a large file")


@pytest.mark.parametrize(("users", "status"), [(None, "applied"), (b"\0other", "conflict")])
def test_deleting_an_lfs_file_conflicts_only_if_the_user_changed_it(home, repo, users, status):
    git(repo, "config", "filter.lfs.clean", f"cat > /dev/null; printf '{POINTER}'")
    commit_large_file(repo)
    git(repo, "config", "filter.lfs.clean", "false")
    git(repo, "config", "filter.lfs.required", "true")
    job = Job(home, repo).open()
    assert job.shell("touch m.bin; git status --short; git diff HEAD; rm m.bin").output == job.errors == ""
    job.end()
    write_files(repo, {"m.bin": users} if users else {})
    assert (job.apply().status, (repo / "m.bin").exists()) == (status, bool(users))


@pytest.mark.anyio
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize("place", ["reader", "none", "worktree"])
async def test_git_status_works_in_a_sandbox(home, repo, monkeypatch, place):
    git(repo, "lfs", "install", "--local")
    commit_large_file(repo)
    job = None if place == "reader" else Job(home, repo, isolation=place).open()
    workspace = job.workspace if job else reading_workspace(repo)
    (workspace.cwd / "m.bin").touch()
    shell = await open_shell(home, use("bubblewrap", monkeypatch), workspace, None, writable=True)
    done = await shell.run("git status --short && git diff HEAD", timeout=60, max_chars=2000)
    await shell.aclose()
    if job:
        job.end()
    assert (done.exit_code, done.output) == (0, "")


def test_the_users_uncommitted_lfs_content_is_in_the_worktree_and_not_in_the_base(home, repo):
    git(repo, "config", "filter.lfs.clean", f"cat > /dev/null; printf '{POINTER}'")
    commit_large_file(repo)
    files = {"m.bin": b"\0other", "new.bin": b"\0new"}
    write_files(repo, files)
    job = Job(home, repo).open()
    assert {name: (job.root / name).read_bytes() for name in files} == files
    assert not job.write({"new.txt": "new\n"}).end().base_is_dirty


def test_a_change_to_an_lfs_file_is_kept_outside_git(home, repo):
    git(repo, "config", "filter.lfs.clean", f"cat > /dev/null; printf '{POINTER}'")
    commit_large_file(repo)
    work = Job(home, repo).run({"m.bin": b"\0new"})
    assert work.files == () and "m.bin" in work.warnings[0]
    assert (home.state_dir / "work/kept/t1/m.bin").read_bytes() == b"\0new"
