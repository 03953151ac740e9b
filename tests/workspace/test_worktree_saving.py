import os
import shutil
import sys

import pytest

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git.command import run_git
from mcp_subagents.workspace.manager import Workspaces
from mcp_subagents.workspace.status import describe
from tests.support.repos import git, make_repo, write_files
from tests.support.worktrees import LINES, Job, assert_tidy, changes, contents, spawn


def test_a_running_task_can_be_diffed_but_not_cleaned_applied_or_collected(home, repo):
    job = Job(home, repo).open().write({"a.txt": "so far\n"})
    assert "+so far" in job.diff()
    job.workspaces.clean("t1")
    job.workspaces.housekeeping.sweep(lambda task_id: True)
    assert not job.workspaces.housekeeping.forget("t1", force=True)
    with pytest.raises(RequestError, match="has not ended"):
        job.apply()
    with spawn(
        "w = Workspaces(home); w.save('t1'); w.clean('t1'); w.housekeeping.sweep(lambda task_id: False)"
    ) as other:
        assert other.wait() == 0
    assert changes(job.write({"b.txt": ""}).end()) == {"a.txt": "added", "b.txt": "added"}


def test_a_late_clean_leaves_the_next_run_alone(home, repo):
    job = Job(home, repo).open().write({"a.txt": "a\n"})
    job.workspaces.save("t1")
    job.open().write({"b.txt": "b\n"})
    job.workspaces.clean("t1")
    assert changes(job.end()) == {"a.txt": "added", "b.txt": "added"}


def test_a_failed_save_keeps_and_names_the_folder_and_can_be_repeated(home, repo):
    job = Job(home, repo).open().write({"a.txt": "a\n"})
    write_files(repo, {".git/refs/heads/agent/t1/in-the-way": git(repo, "rev-parse", "HEAD")})
    work = job.end()
    assert (work.status, work.folder) == ("unsaved", job.root)
    job.workspaces.housekeeping.sweep(lambda task_id: False)
    assert not job.workspaces.housekeeping.delete("t1")
    with pytest.raises(RequestError, match="could not be saved"):
        job.apply()

    assert not job.open().opened.fresh
    assert job.write({"b.txt": "b\n"}).end().status == "unsaved"
    shutil.rmtree(repo / ".git/refs/heads/agent")
    assert changes(job.apply()) == {"a.txt": "added", "b.txt": "added"}
    assert_tidy(home, repo)


@pytest.mark.posix
def test_output_over_the_caps_is_neither_hashed_nor_deleted(home, repo):
    job = Job(home, repo).open().shell("dd if=/dev/zero of=dump bs=1 count=0 seek=600000000")
    work = job.end()
    assert work.status == "unsaved" and "dump" in work.warnings[-1]
    assert (job.root / "dump").exists()
    assert job.workspaces.housekeeping.forget("t1", force=True)
    assert_tidy(home, repo)


def test_a_failed_removal_keeps_the_files_until_a_later_sweep(home, repo, monkeypatch):
    job = Job(home, repo).open().write({"a.txt": "a\n"})
    with monkeypatch.context() as patch:
        patch.setattr("mcp_subagents.workspace.worktree.folders.rename", lambda *_: os.rmdir(job.root))
        assert job.end().status == "ready"
    assert (job.root / "a.txt").exists()
    job.workspaces.housekeeping.sweep(lambda task_id: False)
    assert not job.root.exists()


@pytest.mark.posix
def test_only_recorded_folders_are_removed_and_links_are_not_followed(home, repo, tmp_path):
    git(repo, "worktree", "add", "-q", "--detach", str(tmp_path / "t1"))
    (tmp_path / "t1").rename(tmp_path / "moved")
    write_files(home.state("worktrees"), {"stranger/file": "not ours\n"})
    before = contents(repo)
    job = Job(home, repo).open().shell(f"ln -s {repo} link; mkdir -p closed/in; chmod 500 closed")
    job.end()
    job.workspaces.housekeeping.sweep(lambda task_id: False)
    assert contents(repo) == before
    assert os.listdir(home.state("worktrees")) == ["stranger"]
    assert git(tmp_path / "moved", "status", "--short") == ""
    with pytest.raises(WorkspaceError, match="belongs to no task"):
        Job(home, repo, "stranger").open()


def test_expiry_saves_first_and_spares_unapplied_work_unless_forced(home, repo):
    with spawn("Job(home, Path(args[0])).open().write({'a.txt': 'a'}); os._exit(0)", repo):
        pass
    workspaces = Workspaces(home)
    assert not workspaces.housekeeping.delete("t1")
    assert git(repo, "show", "agent/t1:a.txt") == "a"
    assert workspaces.housekeeping.collectable() == ["t1"] and not workspaces.housekeeping.forget("t1")
    assert workspaces.housekeeping.forget("t1", force=True)
    assert workspaces.get("t1").status == "discarded"
    assert workspaces.housekeeping.delete("t1") and workspaces.get("t1") is None
    assert_tidy(home, repo)


def test_a_branch_that_the_user_moved_or_checked_out_is_left_alone(home, repo):
    moved, checked_out = Job(home, repo), Job(home, repo, "t2")
    moved.run({"a.txt": "a\n"})
    checked_out.run({"b.txt": "b\n"})
    git(repo, "checkout", "-q", "agent/t1")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Mine")
    git(repo, "checkout", "-q", "agent/t2")
    tips = git(repo, "rev-parse", "agent/t1", "agent/t2")

    work = moved.run({"c.txt": "c\n"})
    assert work.branch == "agent/t1-2" and "left as it is" in " ".join(work.warnings)
    assert moved.apply().status == "applied" and checked_out.discard().status == "discarded"
    assert checked_out.workspaces.housekeeping.forget("t2")
    assert git(repo, "for-each-ref", "--format=%(objectname)", "refs/heads/agent", "refs/subagents") == tips


def test_what_an_unconfined_agent_commits_is_saved(home, repo):
    job = Job(home, repo).open().write({"a.txt": "a\n"})
    git(job.root, "add", "-A")
    git(job.root, "commit", "-qm", "Mine")
    assert changes(job.write({"b.txt": "b\n"}).end()) == {"a.txt": "added", "b.txt": "added"}
    assert git(repo, "log", "--format=%s") == "Start\n"


def test_ignored_files_are_saved_if_a_file_tool_wrote_them_and_reported_otherwise(home, repo):
    write_files(repo, {".gitignore": "build/\n*.log\n"})
    job = Job(home, repo).open().write({"build/notes.md": "1\n"})
    work = job.shell("touch run.log build/out.o; mkdir __pycache__; touch __pycache__/x.pyc").end()
    assert changes(work) == {"build/notes.md": "added"}
    assert work.warnings == ("Ignored files that commands made are not part of the work: build/out.o, run.log.",)
    job.apply()
    job.run({"build/notes.md": "2\n"})
    assert job.apply().status == "applied"
    assert (repo / "build/notes.md").read_text() == "2\n"


def test_what_setup_made_is_not_the_agents_work(home, repo):
    write_files(repo, {".gitignore": "dist/\n", "lock": "1\n"})
    job = Job(home, repo).open().shell("mkdir dist; touch dist/a made edited; echo 2 > lock; rm README.md")
    job.workspaces.after_setup("t1")
    work = job.write({"edited": "by the agent\n", ".gitignore": ""}).end()
    assert (changes(work), work.warnings) == ({".gitignore": "modified", "edited": "added"}, ())


def test_a_message_that_arrives_while_saving_finds_the_folder_as_it_was(home, repo):
    write_files(repo, {".gitignore": "build/\n"})
    job = Job(home, repo)
    job.run({"first.txt": "1\n"})
    job.apply()
    job.open().shell("mkdir build; echo built > build/out")
    assert job.workspaces.save("t1").status == "applied"
    assert not job.open().opened.fresh and job.opened.notes == ()
    assert changes(job.shell("cp build/out second.txt").end()) == {"first.txt": "added", "second.txt": "added"}
    job.apply()
    assert git(repo, "status", "--short") == "?? .gitignore\n?? first.txt\n?? second.txt\n"


def test_what_an_agent_made_is_work_although_setup_was_never_run(home, repo):
    with spawn("Job(home, Path(args[0]), worktree_setup='x').open().shell('touch made'); os._exit(0)", repo):
        pass
    Workspaces(home).housekeeping.sweep(lambda task_id: False)
    assert changes(Workspaces(home).get("t1")) == {"made": "added"}


def test_a_kill_during_setup_leaves_no_work_even_if_the_next_server_has_the_same_process_id(home, repo):
    script = """
        os.getpid = os.getppid
        job = Job(home, Path(args[0]), worktree_setup="touch made").open()
        (job.root / "made").touch()
        os._exit(0)
    """
    with spawn(script, repo) as process:
        assert process.wait() == 0
    Workspaces(home).housekeeping.sweep(lambda task_id: False)
    assert Workspaces(home).get("t1").status is None
    assert_tidy(home, repo)


@pytest.mark.parametrize("damage", ["rm .git", "echo gitdir: {other}/.git > .git", "rm .git; git init -q"])
def test_a_changed_git_pointer_leads_nowhere(home, repo, tmp_path, damage):
    other = make_repo(tmp_path / "other", {"other.txt": "other\n"})
    before = contents(other / ".git")
    job = Job(home, repo).open().write({"a.txt": "a\n"}).shell(damage.format(other=other))
    assert "?? a.txt" in describe(job.workspace)
    assert changes(job.end()) == {"a.txt": "added"}
    job.apply()
    assert contents(other / ".git") == before
    assert_tidy(home, repo)


def test_attributes_and_nested_repositories_cannot_make_git_run_a_program(home, repo, tmp_path):
    write_files(repo, {"a.txt": LINES})
    command = f"touch {tmp_path}/ran; cat"
    drivers = ("filter.x=y.clean", "filter.x=y.smudge", "diff.x.textconv", "diff.x.command", "merge.x.driver")
    for key in (*drivers, "core.fsmonitor"):
        git(repo, "config", key, command)
    job = Job(home, repo).open()
    nested = make_repo(job.root / "nested", {"file": "1\n", ".gitattributes": "file filter=own\n"})
    git(nested, "config", "filter.own.clean", command)
    git(job.root, "-c", "core.fsmonitor=", "update-index", "--add", "nested")
    attributes = "* filter=x=y diff=x merge=x\n"
    job.write({".gitattributes": attributes, "a.txt": LINES + "agent\n", "nested/file": "2\n"})

    assert "a.txt" in describe(job.workspace)
    assert "+agent" in job.diff() and b"+# Project" not in run_git(job.root, "diff", "HEAD")
    work = job.end()
    assert "nested/file" in changes(work) and "without history: nested" in work.warnings[-1]
    job.open().end()
    write_files(repo, {".gitattributes": f"{attributes}a.txt -filter\n", "a.txt": "user\n" + LINES, "b.txt": ""})
    assert job.apply().status == "applied"
    assert (repo / "a.txt").read_text() == f"user\n{LINES}agent\n"
    assert not (tmp_path / "ran").exists()


def test_filtered_files_keep_their_content_when_moved(home, repo):
    git(repo, "config", "filter.pointer.clean", "echo pointer")
    write_files(repo, {".gitattributes": "*.big filter=pointer\n", "a.big": "the real content\n"})
    os.utime(repo / "a.big", (1, 1))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add a large file")
    job = Job(home, repo)
    assert job.open().shell("mv a.big b.big").end().warnings == ()
    assert job.apply().status == "applied"
    assert [path.read_text() for path in repo.glob("*.big")] == ["the real content\n"]


def test_a_newer_or_corrupt_record_is_never_overwritten(home, repo):
    job = Job(home, repo)
    job.run({"a.txt": "a\n"})
    record = home.state_dir / "work/records/t1.json"
    for text, reason in (('{"format": 99}', "newer"), ("{", "cannot be read")):
        record.write_text(text)
        with pytest.raises(WorkspaceError, match=reason):
            job.open()
        assert record.read_text() == text


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() == 0, reason="root can read everything")
@pytest.mark.parametrize("closed", ["new", "new/file", "src"])
def test_what_cannot_be_read_is_not_taken_for_saved(home, repo, closed):
    job = Job(home, repo).open().write({"new/file": "work\n", "src/app.py": "work\n"}).shell(f"chmod 0 {closed}")
    assert job.end().status == "unsaved"
    (job.root / closed).chmod(0o700)
    assert changes(job.apply()) == {"new/file": "added", "src/app.py": "modified"}
