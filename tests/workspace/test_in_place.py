import difflib
import shutil
import subprocess
import time

import pytest

from mcp_subagents.errors import RequestError
from mcp_subagents.git.changes import FileChange
from mcp_subagents.workspace.manager import Workspaces
from tests.support.repos import git, write_files
from tests.support.worktrees import LINES, Job, changes, contents, later, spawn


@pytest.fixture
def plain(repo):
    shutil.rmtree(repo / ".git")
    return repo


def in_place(home, project, task_id="t1", scopes=()):
    later()
    return Job(home, project, task_id, "none", scopes)


@pytest.mark.posix
def test_without_a_repository_writes_can_be_diffed_discarded_and_restored(home, plain):
    write_files(plain, {"long.txt": LINES, "data.bin": b"\0\1"})
    (plain / "long.txt").chmod(0o600)
    before = contents(plain)
    changed = LINES.replace("line 9\n", "nine\n").replace("line 20\n", "")
    job = in_place(home, plain).open().write({"long.txt": "first try", "data.bin": b"\0\2", "a/new.txt": "no end"})
    assert "+first try" in job.diff()
    work = job.write({"long.txt": changed}).end()
    assert work.status == "applied"
    assert work.files == (
        FileChange("a/new.txt", "added", 1, 0),
        FileChange("data.bin", "modified", None, None),
        FileChange("long.txt", "modified", 1, 2),
    )
    hunks = difflib.unified_diff(LINES.splitlines(True), changed.splitlines(True), "a/long.txt", "b/long.txt")
    assert job.diff().endswith("".join(hunks))
    after = contents(plain)

    assert job.discard().status == job.discard().status == "discarded"
    assert contents(plain) == before
    subprocess.run(["git", "apply", "--check", "--exclude=data.bin"], cwd=plain, input=job.diff().encode(), check=True)
    assert job.apply().status == "applied"
    assert contents(plain) == after


def test_without_git_installed_work_in_place_still_functions(home, repo):
    script = """
        os.environ["PATH"] = args[0]
        from mcp_subagents.workspace.workspace import reading_workspace
        from mcp_subagents.workspace.status import describe
        repo = Path(args[0])
        assert describe(reading_workspace(repo)) == ""
        job = Job(home, repo, isolation="none")
        job.run({"README.md": "changed"})
        assert "+changed" in job.diff() and job.discard().status == "discarded"
    """
    with spawn(script, repo) as process:
        assert process.wait() == 0
    assert git(repo, "status", "--short") == ""


@pytest.mark.parametrize("folder", [".", "src"])
def test_in_git_a_shells_changes_are_listed_and_discarded(home, repo, folder):
    project = repo / folder
    write_files(project, {"draft.txt": "draft\n", "both.txt": "1\n", "gone.txt": "x\n", "touched.txt": ""})
    before, index = contents(repo), (repo / ".git/index").read_bytes()
    job = in_place(home, project).open()
    job.shell("echo more >> draft.txt; echo 2 > both.txt; rm gone.txt; touch touched.txt; mkdir d; echo n > d/new")
    work = job.write({"both.txt": "3\n"}).end()
    assert changes(work) == {"both.txt": "modified", "d/new": "added", "draft.txt": "modified", "gone.txt": "deleted"}
    job.discard()
    assert (contents(repo), (repo / ".git/index").read_bytes()) == (before, index)


def test_without_git_a_shells_changes_are_listed_and_left_if_there_is_no_copy(home, plain):
    job = in_place(home, plain)
    work = job.open().shell("echo more >> README.md; echo n > new").end()
    assert work.files == (FileChange("README.md", "modified", None, None), FileChange("new", "added", 1, 0))
    assert "README.md" in job.discard().warnings[0]
    assert "more" in (plain / "README.md").read_text() and not (plain / "new").exists()


def test_a_file_that_stops_being_ignored_is_not_taken_for_a_new_one(home, repo):
    write_files(repo, {".gitignore": "private/\n", "private/notes": "precious\n"})
    job = in_place(home, repo)
    assert changes(job.run({".gitignore": ""})) == {".gitignore": "modified"}


def test_a_discard_after_the_user_has_edited_changes_nothing(home, repo):
    job = in_place(home, repo)
    job.run({"README.md": "agent\n", "new.txt": "agent\n"})
    write_files(repo, {"new.txt": "agent\nuser\n"})
    before = contents(repo)
    with pytest.raises(RequestError, match=r"edited since: new\.txt"):
        job.discard()
    assert contents(repo) == before


def test_a_discard_keeps_what_the_user_edited_during_and_between_runs(home, repo):
    job = in_place(home, repo).open().write({"during.txt": "agent\n", "between.txt": "agent\n", "own.txt": "1\n"})
    later()
    write_files(repo, {"README.md": "user\n", "during.txt": "user\n"})
    later()
    assert "README.md" in job.write({"during.txt": "agent again\n"}).end().warnings[0]
    write_files(repo, {"between.txt": "user\n"})
    later()
    job.run({"between.txt": "agent again\n", "own.txt": "2\n"})
    job.discard()
    assert {(repo / name).read_text() for name in ("README.md", "during.txt", "between.txt")} == {"user\n"}
    assert not (repo / "own.txt").exists()


def test_after_a_kill_the_agents_edits_are_told_from_the_users_later_ones(home, repo):
    script = "Job(home, Path(args[0]), isolation='none').open().write({'a': 'agent', 'b': 'agent'}); os._exit(0)"
    with spawn(script, repo):
        pass
    later()
    write_files(repo, {"b": "user", "README.md": "user"})
    Workspaces(home).housekeeping.sweep(lambda task_id: False)
    Workspaces(home).discard("t1")
    assert not (repo / "a").exists()
    assert (repo / "b").read_text() == (repo / "README.md").read_text() == "user"


def test_a_concurrent_tasks_changes_in_other_scopes_are_not_this_tasks(home, repo):
    code, docs = (
        in_place(home, repo, "code", ["src"]).open(),
        in_place(home, repo, "docs", ["README.md", "docs"]).open(),
    )
    code.shell("echo 2 > src/app.py")
    docs.shell("mkdir docs; echo new > docs/page.md")
    assert changes(code.end()) == {"src/app.py": "modified"}
    assert changes(docs.end()) == {"docs/page.md": "added"}
    code.discard()
    assert git(repo, "status", "--short") == "?? docs/\n"


def test_collecting_frees_the_originals_and_keeps_the_evidence(home, plain):
    job = in_place(home, plain)
    job.run({"README.md": "agent\n"})
    assert job.workspaces.housekeeping.collectable() == ["t1"] and job.workspaces.housekeeping.forget("t1")
    assert job.workspaces.housekeeping.collectable() == [] == list((home.state_dir / "work/kept").iterdir())
    with pytest.raises(RequestError, match="gc"):
        job.discard()
    assert changes(job.run({"new.txt": ""})) == {"README.md": "modified", "new.txt": "added"}


@pytest.mark.parametrize("has_git", [True, False])
def test_a_discard_keeps_the_users_edits_that_a_command_then_rewrote(home, repo, has_git):
    write_files(repo, {"a.py": "x = 1 \n", "same.py": "", "gone.py": "old\n"})
    if not has_git:
        shutil.rmtree(repo / ".git")
    job = in_place(home, repo).open()
    write_files(repo, {"a.py": "x = 1 \nuser\n", "mine.py": "user \n", "same.py": "user\n", "notes": "user\n"})
    (repo / "gone.py").unlink()
    users = contents(repo)
    work = job.shell("sed -i.bak 's/ *$//' *.py; rm notes *.bak; echo agent > gone.py").end()
    assert "same.py" in work.warnings[0] and "a.py, gone.py, mine.py, notes" in work.warnings[1]
    job.discard()
    assert contents(repo) == users


def test_an_edit_from_before_the_users_is_said_to_stay(home, repo):
    job = in_place(home, repo).open().write({"README.md": "first\n"})
    write_files(repo, {"README.md": "first\nuser\n"})
    job.write({"README.md": "first\nuser\nsecond\n"}).end()
    assert job.discard().warnings[0].endswith("from before it stay: README.md.")
    assert (repo / "README.md").read_text() == "first\nuser\n"


def test_without_git_a_rename_is_discarded(home, plain):
    before = contents(plain)
    job = in_place(home, plain).open().shell("mv README.md a; mv src lib").shell("mv a b").write({"b": "edited\n"})
    assert job.end().warnings == ()
    job.discard()
    assert contents(plain) == before


@pytest.mark.parametrize(
    ("has_git", "command"),
    [(True, "mv prod.env kept"), (True, "mv prod.env README.md"), (False, "cat prod.env > kept; rm prod.env")],
)
def test_a_discard_leaves_what_may_be_the_only_copy_of_a_moved_file(home, repo, has_git, command):
    write_files(repo, {".gitignore": "*.env\n", "prod.env": "precious\n"})
    if not has_git:
        shutil.rmtree(repo / ".git")
    name = "kept" if "kept" in command else "README.md"
    job = in_place(home, repo).open().shell(command).shell(f"echo more >> {name}")
    job.write({"src/app.py": "agent\n"}).end()
    assert "only copy" in job.discard().warnings[0]
    assert (repo / name).read_text() == "precious\nmore\n" and "agent" not in (repo / "src/app.py").read_text()


def test_a_discard_leaves_what_another_task_applied_during_a_command(home, repo):
    (other := Job(home, repo, "t2")).run({"README.md": "applied\n", "src/new.py": "applied\n"})
    job = Job(home, repo, isolation="none", scopes=["src"]).open()
    with job.call():
        write_files(repo, {"src/app.py": "VALUE = 2\n"})
        other.apply()
    work = job.end()
    assert changes(work) == {"src/app.py": "modified", "src/new.py": "added"}
    assert work.warnings[0].endswith("so a discard leaves them: src/new.py.")
    job.discard()
    assert git(repo, "status", "--short") == " M README.md\n?? src/new.py\n"


@pytest.mark.parametrize("folder", [".", "src"])
@pytest.mark.parametrize("users_command", ["merge --ff-only upstream", "checkout upstream"])
def test_a_discard_leaves_what_the_user_pulled_during_a_command(home, repo, folder, users_command):
    git(repo, "checkout", "-qb", "upstream")
    write_files(repo, {"src/app.py": "pulled\n", "src/new.py": "pulled\n"})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Upstream")
    git(repo, "checkout", "-q", "main")
    job = in_place(home, repo / folder).open()
    with job.call():
        write_files(repo, {"src/agent.py": "agent\n"})
        git(repo, *users_command.split())
    (warning,) = job.end().warnings
    assert "not known to be the agent's" in warning and "new.py" in warning and "agent.py" not in warning
    job.discard()
    assert git(repo, "status", "--short") == ""


def test_work_in_place_adds_nothing_to_the_repository(home, repo):
    write_files(repo, {"draft.txt": "draft\n"})
    before = contents(repo / ".git/objects")
    job = in_place(home, repo).open().shell("echo more >> draft.txt")
    job.end()
    job.discard()
    assert ((repo / "draft.txt").read_text(), contents(repo / ".git/objects")) == ("draft\n", before)


def test_an_agent_that_mixes_edits_and_commands_is_not_taken_for_someone_else(home, repo):
    job = Job(home, repo, isolation="none").open()
    work = job.write({"README.md": "one\n"}).shell("echo two >> README.md").write({"README.md": "three\n"}).end()
    assert work.warnings == ()
    job.discard()
    assert git(repo, "status", "--short") == ""


@pytest.mark.posix
def test_changes_to_files_that_git_vouched_for_are_seen_between_and_during_commands(home, repo):
    write_files(repo, {"users.txt": "1\n", "hidden.txt": "1\n", "mode.txt": "1\n"})
    git(repo, "add", "-A")
    git(repo, "update-index", "--assume-unchanged", "hidden.txt")
    time.sleep(1.1)  # Newer files are looked at without asking git.
    job = Job(home, repo, isolation="none").open()
    write_files(repo, {"users.txt": "2\n", "src/app.py": "VALUE = 2\n"})
    job.write({"written.txt": "agent\n"})
    job.shell("echo agent >> src/app.py; echo 2 > hidden.txt; chmod 600 mode.txt; mv README.md moved.md").end()
    job.discard()
    assert git(repo, "status", "--short") == "A  hidden.txt\nA  mode.txt\n M src/app.py\nAM users.txt\n"
    assert [(repo / name).read_text() for name in ("src/app.py", "hidden.txt")] == ["VALUE = 2\n", "1\n"]
    assert (repo / "mode.txt").stat().st_mode == (repo / "users.txt").stat().st_mode
