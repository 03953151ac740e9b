import os
import shutil

import pytest

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git import checkout
from mcp_subagents.git.checkout import in_git
from mcp_subagents.workspace.status import describe
from mcp_subagents.workspace.workspace import reading_workspace
from tests.support.repos import git, make_repo, write_files
from tests.support.worktrees import Job, assert_tidy, changes, contents


def test_a_worktree_shows_what_the_user_sees_and_their_git_state_is_never_touched(home, repo):
    write_files(repo, {"README.md": "stashed\n"})
    git(repo, "stash")
    write_files(repo, {"README.md": "edited\n", "staged.txt": "staged\n", "new/untracked.txt": "new\n"})
    git(repo, "add", "staged.txt")
    (repo / "src/app.py").unlink()
    status, diff = git(repo, "status", "--short"), git(repo, "diff", "HEAD")
    names = ("index", "HEAD", "config", "refs/stash", "refs/heads/main", "logs/HEAD")
    before = [(repo / ".git" / name).read_bytes() for name in names], contents(repo / ".git/hooks")

    job = Job(home, repo).open()
    assert (git(job.root, "status", "--short"), git(job.root, "diff", "HEAD")) == (status, diff)
    assert "?? new/" in describe(job.workspace)
    assert describe(reading_workspace(repo)).startswith("## main\n M README.md")
    work = job.write({"agent.txt": "mine\n"}).end()

    assert (work.status, work.branch, work.base_is_dirty) == ("ready", "agent/t1", True)
    assert git(repo, "diff", "--name-only", work.base, work.branch) == "agent.txt\n"
    assert "Do not merge" in git(repo, "log", "-1", work.base)
    assert job.apply().branch is None
    assert before == ([(repo / ".git" / name).read_bytes() for name in names], contents(repo / ".git/hooks"))
    assert_tidy(home, repo)


def test_from_a_clean_checkout_the_branch_is_one_commit_on_head(home, repo):
    work = Job(home, repo).run({"a.txt": "a\n"})
    assert not work.base_is_dirty
    assert git(repo, "rev-parse", "agent/t1^").strip() == work.base == git(repo, "rev-parse", "HEAD").strip()


def test_a_task_that_changes_nothing_leaves_nothing(home, repo):
    work = Job(home, repo).open().end()
    assert (work.status, work.branch, work.files) == (None, None, ())
    assert_tidy(home, repo)


def no_commits(repo):
    shutil.rmtree(repo / ".git")
    git(repo, "init", "-q")


def no_identity_and_broken_signing(repo):
    for setting in (("user.useConfigOnly", "true"), ("commit.gpgsign", "true"), ("gpg.program", "false")):
        git(repo, "config", *setting)


def failing_hooks(repo):
    for name in ("pre-commit", "prepare-commit-msg", "post-checkout", "reference-transaction", "post-index-change"):
        write_files(repo, {f".git/hooks/{name}": "#!/bin/sh\nexit 1\n"})
        (repo / ".git/hooks" / name).chmod(0o755)


def hidden_untracked_files_and_split_index(repo):
    git(repo, "config", "status.showUntrackedFiles", "no")
    git(repo, "update-index", "--split-index")


def subfolder(repo):
    return repo / "src"


def linked_worktree(repo):
    git(repo, "worktree", "add", "-q", "../linked")
    return repo.parent / "linked"


def sparse_checkout(repo):
    git(repo, "sparse-checkout", "set", "--sparse-index", "docs")


def unfinished_merge(repo):
    for branch in ("theirs", "ours"):
        git(repo, "checkout", "-qb", branch, "main")
        write_files(repo, {"README.md": branch})
        git(repo, "commit", "-qam", branch)
    with pytest.raises(AssertionError):
        git(repo, "merge", "theirs")


@pytest.mark.parametrize(
    "arrange",
    [
        no_commits,
        no_identity_and_broken_signing,
        failing_hooks,
        hidden_untracked_files_and_split_index,
        subfolder,
        linked_worktree,
        sparse_checkout,
        unfinished_merge,
    ],
)
def test_work_arrives_in_every_kind_of_repository(home, repo, arrange):
    project = arrange(repo) or repo
    write_files(project, {"draft.txt": "draft\n"})
    before = contents(project)
    job = Job(home, project).open()
    assert (job.root / "draft.txt").read_text() == "draft\n"
    job.shell("mkdir lib && echo new > lib/new.txt && echo more >> draft.txt").end()
    assert (job.open().root / "lib/new.txt").exists()
    job.end()

    assert job.apply().status == "applied"
    after = contents(project)
    assert {name for name in {*before, *after} if before.get(name) != after.get(name)} == {
        "lib",
        "lib/new.txt",
        "draft.txt",
    }
    assert (project / "draft.txt").read_text() == "draft\nmore\n"


def test_inherited_git_variables_are_not_followed(home, repo, tmp_path, monkeypatch):
    other = make_repo(tmp_path / "other", {"other.txt": ""})
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    assert sorted(os.listdir(Job(home, repo).open().root)) == [".git", "README.md", "src"]


def test_a_branch_named_agent_changes_the_branch_name(home, repo):
    git(repo, "branch", "agent")
    job = Job(home, repo)
    assert job.run({"a.txt": "a\n"}).branch == "agent-t1"
    job.apply()
    assert git(repo, "branch", "--format=%(refname:short)").split() == ["agent", "main"]


def test_a_submodule_is_as_the_user_has_it_and_what_a_command_writes_there_is_kept(home, repo, tmp_path):
    library = make_repo(tmp_path / "library", {"lib.txt": "lib\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "vendor/lib")
    git(repo, "commit", "-qm", "Add a submodule")
    write_files(repo, {"vendor/lib/lib.txt": "dirty\n"})
    job = Job(home, repo).open()
    assert (job.root / "vendor/lib/lib.txt").read_text() == "dirty\n"

    work = job.shell("echo patch > vendor/lib/fix.txt; echo a > a.txt").end()
    assert changes(work) == {"a.txt": "added"}
    assert "vendor/lib/fix.txt" in work.warnings[-1]
    assert (home.state_dir / "work/kept/t1/vendor/lib/fix.txt").read_text() == "patch\n"
    assert job.apply().status == "applied"
    assert (repo / "vendor/lib/lib.txt").read_text() == "dirty\n"
    assert not job.workspaces.housekeeping.forget("t1")


def test_untracked_files_over_the_caps_are_left_out_and_never_hashed(home, repo):
    write_files(repo, {"huge.bin": os.urandom(2 << 20), "src/new.py": "", **{f"out/x/{n}": str(n) for n in range(30)}})
    git(repo, "init", "-q", "nested")
    job = Job(home, repo, max_untracked_files=10, max_untracked_mb=1).open()
    assert sorted(os.listdir(job.root)) == [".git", "README.md", "src"]
    assert (job.root / "src/new.py").exists()

    work = job.write({"huge.bin": "small"}).end()
    assert "max_untracked_mb = 1" in work.warnings[0] and "huge.bin" in work.warnings[0]
    assert "nested" in work.warnings[1]
    assert job.apply().conflicts == ("huge.bin",)
    assert sum(path.stat().st_size for path in (repo / ".git/objects").rglob("*") if path.is_file()) < 100_000


def test_a_state_folder_inside_the_checkout_is_in_no_snapshot(user_home, home):
    make_repo(user_home / "seed", {}).joinpath(".git").rename(user_home / ".git")
    job = Job(home, user_home)
    assert not job.run({"a.txt": "a\n"}).base_is_dirty
    assert job.apply().status == "applied"


def test_a_folder_that_git_does_not_hold_is_refused_with_a_remedy(home, repo, tmp_path):
    write_files(repo, {".gitignore": "scratch/\n", "scratch/a": ""})
    (tmp_path / "plain").mkdir()
    for project in (repo / "scratch", tmp_path / "plain"):
        assert not in_git(project)
        with pytest.raises(WorkspaceError, match='isolation="none"'):
            Job(home, project).open()
    assert in_git(repo / "src")
    assert describe(reading_workspace(tmp_path / "plain")) == ""


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("old git", "has 2.34"), ("config", "bad config line"), ("pointer", "not a git repository: /nowhere")],
)
def test_a_repository_that_cannot_be_used_is_refused_with_the_real_reason(repo, monkeypatch, fault, reason):
    if fault == "old git":
        monkeypatch.setattr(checkout, "_git_version", lambda: (2, 34))
    elif fault == "config":
        write_files(repo, {".git/config": "[core"})
    else:
        shutil.rmtree(repo / ".git")
        write_files(repo, {".git": "gitdir: /nowhere\n"})
    with pytest.raises(RequestError, match=reason) as refusal:
        in_git(repo / "src")
    assert refusal.value.code == "no_git" and 'isolation="none"' in str(refusal.value)


@pytest.mark.symlinks
def test_a_project_that_git_spells_differently_is_still_in_its_checkout(repo):
    # A link stands in for a disk that ignores letter case: two spellings, of which git gives the other.
    typed = repo.with_name("Project typed")
    typed.symlink_to(repo)
    assert checkout.usable_checkout(typed / "src").top == typed


@pytest.mark.symlinks
def test_a_scope_that_leads_out_of_the_project_is_refused(home, repo, tmp_path):
    (repo / "out").symlink_to(tmp_path)
    with pytest.raises(WorkspaceError, match="outside the project"):
        Job(home, repo, scopes=["out"]).open()
    assert Job(home, repo).workspaces.housekeeping.forget("t1")
    assert_tidy(home, repo)
