"""Committing, branching and applying in part."""

import shutil
import subprocess

import pytest

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.requests import Apply
from mcp_subagents.workspace.isolation import Conditions
from tests.support.repos import git, make_repo, write_files
from tests.support.worktrees import LINES, Job, assert_tidy, contents


def edited(**lines):
    """`edited(user=2)` has the user's text in line 2."""
    authors = {number: author for author, number in lines.items()}
    return "".join(f"{authors.get(number, 'line')} {number}\n" for number in range(30))


def everything(repo):
    return contents(repo), git(repo, "ls-files", "--stage"), git(repo, "rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path.resolve() / "project", {"a.txt": LINES, "src/b.txt": "b\n", ".gitignore": "*.log\n"})
    git(repo, "config", "user.name", "Pat")
    git(repo, "config", "user.email", "pat@example.invalid")
    return repo


@pytest.mark.posix
def test_a_commit_holds_only_the_work_and_the_users_changes_to_the_same_file_stay_as_they_were(home, repo):
    write_files(repo, {"a.txt": edited(staged=2), ".git/hooks/pre-commit": "#!/bin/sh\ntouch ran\n"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    git(repo, "add", "a.txt")
    write_files(repo, {"a.txt": edited(staged=2, unstaged=10), "draft.txt": "draft\n"})
    job = Job(home, repo)
    job.run({"a.txt": edited(staged=2, unstaged=10, agent=20), "new.txt": "new\n", "run.log": "ignored\n"})

    how = Apply(commit='Fix it\n\n# Because <of> "this".  \n')
    work = job.workspaces.apply("t1", how, Conditions(was_verified=True))
    shown = git(repo, "log", "-1", "--name-status", "--format=%H %an %ce%n%B")
    assert (
        shown
        == f'{work.commit.id} Pat pat@example.invalid\nFix it\n\n# Because <of> "this".\n\n\nM\ta.txt\nA\tnew.txt\n'
    )
    assert (work.status, work.commit.branch, work.commit.is_signed) == ("applied", "main", False)
    assert git(repo, "diff-files", "--name-only") == "a.txt\n"
    assert git(repo, "show", "HEAD:a.txt") == edited(agent=20)
    assert git(repo, "show", ":a.txt") == edited(staged=2, agent=20)
    assert (repo / "a.txt").read_text() == edited(staged=2, unstaged=10, agent=20)
    assert git(repo, "status", "--short", "--ignored") == "MM a.txt\n?? draft.txt\n!! run.log\n"
    ignored, uncommitted, hooks = work.warnings
    assert uncommitted.endswith("`verify` also saw changes that are not in it: a.txt, draft.txt, run.log.")
    assert "not in the commit: run.log." in ignored and "hooks were skipped" in hooks and "pre-commit" in hooks
    assert job.apply(commit="Fix it") == work
    assert_tidy(home, repo)


def test_work_that_builds_on_uncommitted_lines_is_a_conflict_for_a_commit_or_a_branch_but_can_be_applied(home, repo):
    write_files(repo, {"a.txt": edited(user=5)})
    job = Job(home, repo)
    job.run({"a.txt": edited(agent=5), "new.txt": "new\n"})
    before = everything(repo)
    for how in ({"commit": "Fix it"}, {"branch": "fix"}):
        work = job.apply(**how)
        assert (work.status, work.conflicts, everything(repo)) == ("conflict", ("a.txt",), before)
        assert "cannot be separated" in work.warnings[0]
    assert job.apply().status == "applied"
    with pytest.raises(RequestError, match="Commit them there"):
        job.apply(commit="Fix it")


def test_a_branch_holds_only_the_work_on_todays_head_and_leaves_the_checkout(home, repo):
    write_files(repo, {"a.txt": edited(user=2), "secret.txt": "never committed\n"})
    job = Job(home, repo)
    job.run({"a.txt": edited(user=2, agent=20)})
    git(repo, "commit", "-q", "--allow-empty", "-m", "Later")
    before = everything(repo)
    for name, reason in (
        ("main", "exists already"),
        ("main/x", "exists already"),
        ("a b", "not a valid"),
        ("-f", "not"),
    ):
        with pytest.raises(RequestError, match=reason):
            job.apply(branch=name)

    conditions = Conditions("Edit line 20", was_verified=True)
    work = job.workspaces.apply("t1", Apply(branch="fix/it"), conditions)
    assert (work.status, everything(repo)) == ("branched", before)
    assert git(repo, "log", "--format=%an %s", "fix/it") == "Pat Edit line 20\nTest Later\nTest Start\n"
    assert git(repo, "diff", "--name-only", "HEAD", "fix/it") == "a.txt\n"
    assert git(repo, "show", "fix/it:a.txt") == edited(agent=20)
    assert "differs from the files that `verify` ran on: a.txt, secret.txt." in work.warnings[0]
    assert job.apply(branch="fix/it") == work
    assert job.workspaces.housekeeping.forget("t1") and git(repo, "rev-parse", "fix/it").strip() == work.commit.id


def test_paths_takes_a_part_and_the_rest_can_be_continued_and_committed(home, repo):
    job = Job(home, repo).open().write({"src/new.txt": "new\n", "rest.txt": "rest\n"})
    job.shell("mv a.txt moved.txt; mkdir empty").end()
    assert job.diff("src").count("diff --git") == 1 and "rename to moved.txt" in job.diff("./a.txt")
    with pytest.raises(RequestError, match=r"'src/\*', where this task has no changes.*rest\.txt"):
        job.apply(paths=["src/*"])

    work = job.apply(paths=["src/", str(repo / "a.txt")], commit="First")
    assert (work.status, work.applied_files) == ("ready", ("moved.txt", "src/new.txt"))
    assert git(repo, "status", "--short") == "" and not (repo / "empty").exists()
    assert job.diff().count("diff --git") == 1 and "rest.txt" in job.diff()
    write_files(repo, {"src/new.txt": "edited since\n"})
    assert (job.open().root / "src/new.txt").read_text() == "new\n"
    job.write({"rest.txt": "refined\n"}).end()
    assert job.apply(commit="Second").status == "applied"
    assert git(repo, "show", "--format=", "--name-only") == "rest.txt\n"
    assert git(repo, "status", "--short") == " M src/new.txt\n" and (repo / "empty").is_dir()
    assert_tidy(home, repo)


def test_a_fork_applied_in_parts_brings_each_inherited_file_only_when_asked(home, repo):
    source = Job(home, repo)
    source.run({"one.txt": "1\n", "two.txt": "2\n"})
    fork = source.fork("t2")
    fork.run({"one.txt": "refined\n"})
    fork.apply(paths=["one.txt"])
    assert git(repo, "status", "--short") == "?? one.txt\n"
    assert fork.apply().status == "applied"
    assert [(repo / name).read_text() for name in ("one.txt", "two.txt")] == ["refined\n", "2\n"]


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_a_commit_is_signed_as_configured_or_nothing_changes(home, repo, tmp_path):
    key = tmp_path / "key"
    for name, value in {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": key}.items():
        git(repo, "config", name, str(value))
    job = Job(home, repo)
    job.run({"a.txt": "agent\n"})
    before = everything(repo)
    with pytest.raises(RequestError, match="signing failed"):
        job.apply(commit="Signed")
    assert everything(repo) == before

    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    write_files(tmp_path, {"signers": f"pat@example.invalid {(tmp_path / 'key.pub').read_text()}"})
    assert job.apply(commit="Signed").commit.is_signed
    git(repo, "-c", f"gpg.ssh.allowedSignersFile={tmp_path / 'signers'}", "verify-commit", "HEAD")


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
def test_a_commit_that_meets_the_users_own_git_is_rolled_back(home, repo, lock):
    job = Job(home, repo)
    job.run({"a.txt": "agent\n", "new/file": "new\n"})
    before = everything(repo)
    (repo / ".git" / lock).touch()
    with pytest.raises(WorkspaceError, match=r"nothing was changed.*\.lock"):
        job.apply(commit="Fix it")
    assert everything(repo) == before


def test_the_first_commit_of_a_repository_needs_an_identity(home, tmp_path):
    git(tmp_path, "init", "-q", "-b", "main", "fresh")
    repo = tmp_path.resolve() / "fresh"
    git(repo, "config", "user.useConfigOnly", "true")
    job = Job(home, repo)
    job.run({"a.txt": "a\n"})
    with pytest.raises(RequestError, match=r"Set user\.name"):
        job.apply(commit="First")
    git(repo, "config", "user.name", "Pat")
    git(repo, "config", "user.email", "pat@example.invalid")
    job.apply(commit="First")
    assert (git(repo, "log", "--format=%s"), git(repo, "status", "--short")) == ("First\n", "")
