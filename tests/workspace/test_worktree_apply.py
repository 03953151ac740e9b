import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git.changes import FileChange
from mcp_subagents.render.next_step import about_work
from mcp_subagents.settings.home import Home
from tests.support.repos import git, make_repo, write_files
from tests.support.worktrees import LINES, Job, assert_tidy, changes, contents


def edited(*numbers, by):
    return "".join(f"{by} {n}\n" if n in numbers else line for n, line in enumerate(LINES.splitlines(True)))


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path.resolve() / "project", {"a.txt": LINES, "b.txt": "b\n"})


@pytest.mark.linux
def test_every_kind_of_change_arrives_unstaged_and_applying_twice_changes_nothing(home, repo):
    write_files(repo, {"image.bin": b"\0\1", "run.sh": "", "secret": "1\n", "swap": "file\n", "dir/x": "x\n"})
    (repo / "secret").chmod(0o600)
    job = Job(home, repo).open()
    job.write({"image.bin": b"\0\2", "naïve 文件.txt": "é\n", "-odd\n*name": "", "caf\udce9": "z\n", "secret": "2\n"})
    job.shell("mv a.txt moved.txt; chmod +x run.sh; ln -s b.txt link; rm -r swap dir; mkdir swap; echo y > swap/y")
    job.shell("echo now a file > dir; chmod 600 secret")
    wanted = contents(job.root)
    work = job.end()
    assert FileChange("moved.txt", "renamed", 0, 0, "a.txt") in work.files
    assert FileChange("image.bin", "modified", None, None) in work.files
    assert FileChange("caf\\xe9", "added", 1, 0) in work.files
    assert "rename to moved.txt" in job.diff() and "naïve 文件.txt" in job.diff()

    assert job.apply().status == "applied"
    assert contents(repo) == wanted
    assert git(repo, "diff", "--cached") == job.diff() == ""
    write_files(repo, {"secret": "3\n"})
    assert job.apply().status == "applied"
    assert (repo / "secret").read_text() == "3\n"
    with pytest.raises(RequestError, match="already in the checkout"):
        job.discard()


def test_the_users_later_edits_commits_and_renames_survive(home, repo):
    job = Job(home, repo)
    job.run({"a.txt": edited(25, by="agent")})
    git(repo, "mv", "a.txt", "renamed.txt")
    git(repo, "commit", "-q", "--amend", "-m", "Rewritten")
    write_files(repo, {"renamed.txt": edited(2, by="user")})
    assert job.apply().status == "applied"
    assert (repo / "renamed.txt").read_text() == edited(2, by="user").replace("line 25", "agent 25")


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_the_index_hides_is_not_overwritten(home, repo, flag):
    git(repo, "update-index", flag, "a.txt")
    write_files(repo, {"a.txt": edited(2, by="user")})
    job = Job(home, repo)
    job.run({"a.txt": edited(2, by="agent")})
    assert job.apply().conflicts == ("a.txt",)
    assert "user 2\n=======\nagent 2" in (job.open().root / "a.txt").read_text()
    job.write({"a.txt": edited(2, by="both")}).end()
    assert job.apply().status == "applied"


def test_converted_line_ends_are_kept(home, repo):
    git(repo, "config", "core.autocrlf", "true")
    write_files(repo, {"b.txt": "b\r\n"})
    job = Job(home, repo)
    assert job.run({"b.txt": "b\r\nc\r\n"}).files == (FileChange("b.txt", "modified", 1, 0),)
    job.apply()
    assert (repo / "b.txt").read_bytes() == b"b\r\nc\r\n"


@pytest.mark.parametrize(
    ("agents", "users"),
    [("out", "out"), ("out", "out/data"), ("out/data", "out")],
    ids=["same path", "under a new file", "above a new file"],
)
def test_an_ignored_file_in_the_way_is_a_conflict(home, repo, agents, users):
    job = Job(home, repo)
    job.run({agents: "agent\n", "b.txt": "changed\n"})
    write_files(repo, {".git/info/exclude": "out\n", users: "precious\n"})
    before = contents(repo)
    assert job.apply().conflicts == (agents,)
    assert contents(repo) == before


@pytest.mark.symlinks
def test_nothing_is_written_through_an_ignored_link(home, repo, tmp_path):
    job = Job(home, repo)
    job.run({"out/data": "agent\n"})
    write_files(repo, {".git/info/exclude": "out\n"})
    (repo / "out").symlink_to(tmp_path)
    assert job.apply().status == "conflict"
    assert not (tmp_path / "data").exists()


def test_a_conflict_writes_nothing_and_the_agent_can_resolve_it(home, repo):
    job = Job(home, repo)
    job.run({"a.txt": edited(5, by="agent"), "new.txt": "new\n"})
    write_files(repo, {"a.txt": edited(5, by="user")})
    before = contents(repo)
    work = job.apply()
    assert (work.status, work.conflicts, contents(repo)) == ("conflict", ("a.txt",), before)

    job.open()
    assert "conflict markers in a.txt" in " ".join(job.opened.notes)
    assert "user 5\n=======\nagent 5\n" in (job.root / "a.txt").read_text()
    assert job.end().status == job.apply().status == "conflict"
    assert contents(repo) == before

    assert job.run({"a.txt": edited(5, by="both")}).status == "ready"
    assert job.apply().status == "applied"
    assert (repo / "a.txt").read_text() == edited(5, by="both")
    assert (repo / "new.txt").exists()
    assert_tidy(home, repo)


def test_a_binary_conflict_tells_the_agent_where_its_version_is(home, repo):
    job = Job(home, repo)
    job.run({"b.txt": b"\0agent"})
    write_files(repo, {"b.txt": b"\0user"})
    job.apply()
    commit = job.open().opened.notes[-1].split()[-1].rstrip(".")
    git(repo, "gc", "-q", "--prune=now")
    assert git(job.root, "show", f"{commit}:b.txt") == "\0agent"


@pytest.mark.parametrize("other", [{}, {"new.txt": "new\n"}], ids=["alone", "with other work"])
def test_a_conflict_without_markers_lasts_until_the_agent_has_finished_a_run(home, repo, other):
    job = Job(home, repo)
    job.open().write({"b.txt": b"\0agent", **other}).shell("rm a.txt").end()
    write_files(repo, {"b.txt": b"\0user", "a.txt": edited(2, by="user")})
    job.apply()
    assert job.open().end(finished=False).conflicts == job.apply().conflicts == ("a.txt", "b.txt")
    assert job.open().shell("rm a.txt").end(finished=False).conflicts == ("b.txt",)

    assert "Both sides changed b.txt" in job.open().opened.notes[-1]
    assert job.end().status == "ready"
    deletion, warning = job.apply().warnings
    assert "never committed: a.txt." in deletion
    assert "left out: b.txt." in warning and not job.workspaces.housekeeping.forget("t1")
    git(repo, "gc", "-q", "--prune=now")
    assert git(repo, "show", warning.partition("commit ")[2][:12] + ":b.txt") == "\0agent"
    assert job.workspaces.housekeeping.forget("t1", force=True)
    assert_tidy(home, repo)


def test_apply_refine_and_apply_again_gives_the_right_files(home, repo):
    job = Job(home, repo)
    job.run({"a.txt": edited(5, by="agent"), "one.txt": "1\n"})
    folder = job.root
    job.apply()
    (repo / "one.txt").unlink()
    assert job.open().end().status == "applied"

    job.open()
    assert job.root == folder and not (folder / "one.txt").exists()
    assert "were applied" in " ".join(job.opened.notes)
    work = job.write({"a.txt": edited(20, by="agent")}).end()
    assert work.files == (FileChange("a.txt", "modified", 3, 3), FileChange("one.txt", "added", 1, 0))
    assert "one.txt" not in job.diff()
    job.apply()
    assert (repo / "a.txt").read_text() == edited(20, by="agent")
    assert not (repo / "one.txt").exists()


def test_an_idle_continuation_keeps_the_base_and_the_work(home, repo):
    write_files(repo, {"draft.txt": "draft\n"})
    job = Job(home, repo)
    first = job.run({"one.txt": "1\n"})
    write_files(repo, {"b.txt": "later\n"})
    git(repo, "gc", "-q", "--prune=now")
    job.open()
    assert [(job.root / name).read_text() for name in ("one.txt", "b.txt")] == ["1\n", "b\n"]
    assert job.end() == first


def test_a_discard_can_be_undone_until_it_is_collected(home, repo):
    kept, collected = Job(home, repo), Job(home, repo, "t2")
    for job in (kept, collected):
        job.run({f"{job.id}.txt": "x\n"})
        assert (job.discard().status, job.discard().branch) == ("discarded", None)
    assert not (kept.open().root / "t1.txt").exists()
    assert kept.end().status == "discarded"
    git(repo, "gc", "-q", "--prune=now")
    assert kept.apply().status == "applied"
    assert (repo / "t1.txt").exists()

    assert kept.workspaces.housekeeping.collectable() == ["t2"]
    assert collected.workspaces.housekeeping.forget("t2")
    with pytest.raises(RequestError, match="gc"):
        collected.apply()
    assert changes(collected.workspaces.get("t2")) == {"t2.txt": "added"}
    assert_tidy(home, repo)


def test_what_is_said_of_a_discard_follows_earlier_applies_and_collection(home, repo):
    job = Job(home, repo)
    job.run({"one.txt": "1\n"})
    job.apply()
    job.run({"two.txt": "2\n"})
    advice = about_work(job.discard())
    assert "was left there" in advice and "TaskApply undoes" in advice
    job.workspaces.housekeeping.forget("t1")
    assert "can no longer be undone" in about_work(job.workspaces.get("t1"))
    git(repo, "gc", "-q", "--prune=now")
    assert "were not undone" in job.open().opened.notes[-1]
    assert changes(job.end()) == {"one.txt": "added"}


def test_in_mid_merge_only_work_that_began_there_is_applied(home, repo):
    earlier, meanwhile = Job(home, repo), Job(home, repo, "t2")
    earlier.run({"a.txt": "agent\n"})
    git(
        repo,
        "merge",
        "--no-ff",
        "--no-commit",
        git(repo, "commit-tree", "-p", "HEAD", "-m", "x", "HEAD^{tree}").strip(),
    )
    meanwhile.run({"new.txt": "resolved\n"})
    with pytest.raises(RequestError, match="`git merge` is under way"):
        earlier.apply()
    assert "Aborting that removes it" in meanwhile.apply().warnings[0]
    git(repo, "merge", "--abort")
    assert earlier.apply().status == "applied"


@pytest.mark.symlinks
def test_policy_files_are_applied_only_with_consent(home, repo):
    write_files(repo, {"config/mcp.json": "{}"})
    (repo / ".mcp.json").symlink_to("config/mcp.json")
    job = Job(home, repo)
    job.run({"sub/.claude/settings.json": "{}", "config/mcp.json": "[]", "b.txt": "changed\n"})
    before = contents(repo)
    with pytest.raises(RequestError, match=r"config/mcp\.json, sub/\.claude/settings\.json") as refusal:
        job.apply()
    assert (refusal.value.code, contents(repo)) == ("policy_files", before)
    assert job.apply(by_person=True).status == "applied"


@pytest.mark.parametrize("fault", ["full disk", "user edit"])
def test_trouble_in_the_middle_of_writing_is_rolled_back(home, repo, monkeypatch, fault):
    job = Job(home, repo)
    job.run({"a.txt": "agent\n", "a/new/file": "agent\n", "b.txt": "agent\n"})
    wanted = contents(repo)
    replace = os.replace

    def troubled(source, target):
        replace(source, target)
        path = Path(os.path.relpath(target, repo)).as_posix()
        if path == "a/new/file" and fault == "full disk":
            raise OSError(28, "No space left on device")
        if path == "a/new/file":
            write_files(repo, {"b.txt": "just typed\n"})
            wanted["b.txt"] = contents(repo)["b.txt"]

    monkeypatch.setattr(os, "replace", troubled)
    if fault == "full disk":
        with pytest.raises(WorkspaceError, match="nothing was changed"):
            job.apply()
    else:
        assert job.apply().conflicts == ("b.txt",)
    assert contents(repo) == wanted


START = {"a": LINES, "b": LINES.upper(), "d/c": LINES.title()}
PATHS = st.sampled_from([*START, "new", "d/new", "a/under", "d", "hidden"])
ACTIONS = st.sampled_from(["line", "line", "line", "binary", "delete", "execute", "link"])
EDITS = st.lists(st.tuples(ACTIONS, PATHS, st.integers(0, 29)), max_size=4)


def make_edits(root, edits, who):
    for action, name, number in edits:
        path = root / name
        if path.parent.is_symlink() or path.parent.is_file():
            path.parent.unlink()
        if path.is_symlink() or (action in ("delete", "link") and path.is_file()):
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
        lines = path.read_bytes().splitlines(True) if path.exists() else []
        if action == "line":
            lines[number : number + 1] = [f"{who} {name} {number}\n".encode()]
            write_files(root, {name: b"".join(lines)})
        elif action == "binary":
            write_files(root, {name: f"\0{who} {name}\n"})
        elif action == "link":
            path.parent.mkdir(exist_ok=True)
            path.symlink_to(f"{who}-{name.replace('/', '-')}")
        elif action == "execute" and path.exists():
            path.chmod(0o755)


def files_of(folder):
    return {name: found for name, found in contents(folder).items() if found[0] is not False}


def changed_tops(base, side):
    return {path.split("/")[0] for path in base | side if base.get(path) != side.get(path)}


def combined(base, users, agents):
    """What a file must be if both sides' changes to it arrived."""
    if base == users or users == agents:
        return agents
    if base == agents:
        return users
    assert users and agents, "a deletion was merged with a change"
    if not base:
        assert users[0] == agents[0]
    if base[0] in (users[0], agents[0]):
        content = combined(base[0], users[0], agents[0])
    else:
        lines = zip(*(side[0].splitlines(True) for side in (base, users, agents)), strict=True)
        content = b"".join(mine if theirs == old else theirs if mine == old else b"?" for old, mine, theirs in lines)
    return content, combined(base[1], users[1], agents[1])


@pytest.mark.posix
@settings(max_examples=int(os.environ.get("SUBAGENTS_TEST_EXAMPLES", 30)), suppress_health_check=list(HealthCheck))
@example(earlier=[], users=[("line", "a", 1), ("execute", "a", 0)], agents=[("line", "a", 20)], commits=False)
@example(earlier=[], users=[("line", "hidden", 1)], agents=[("line", "a", 1), ("line", "hidden", 1)], commits=True)
@given(earlier=EDITS, users=EDITS, agents=EDITS, commits=st.booleans())
def test_apply_yields_both_sets_of_changes_or_leaves_every_byte(earlier, users, agents, commits):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        repo = make_repo(folder / "project", START)
        make_edits(repo, earlier, "earlier")
        job = Job(Home(folder / "home", folder / "home"), repo).open()
        base = files_of(job.root)
        make_edits(job.root, agents, "agent")
        theirs = files_of(job.root)
        job.end()
        write_files(repo, {".git/info/exclude": "hidden\n"})
        make_edits(repo, users, "user")
        if commits:
            git(repo, "commit", "-qa", "--allow-empty", "--amend", "-m", "Amended")
        before, mine = contents(repo), files_of(repo)

        if job.apply().status == "conflict":
            assert contents(repo) == before
            assert changed_tops(base, mine) & changed_tops(base, theirs), "changes to different files conflicted"
        else:
            merged = {path: combined(base.get(path), mine.get(path), theirs.get(path)) for path in base | mine | theirs}
            assert files_of(repo) == {path: found for path, found in merged.items() if found}
