import pytest

from mcp_subagents.errors import RequestError, WorkspaceError
from mcp_subagents.git.changes import FileChange
from mcp_subagents.render.file_list import file_list
from mcp_subagents.workspace import diffs
from tests.support.repos import git, write_files
from tests.support.worktrees import Job, assert_tidy, changes


def test_a_large_untracked_file_reaches_the_agent_but_never_the_repository(home, repo):
    def is_stored():
        name = git(repo, "hash-object", "dev.sqlite").strip()
        return name in git(repo, "cat-file", "--batch-all-objects", "--batch-check")

    write_files(repo, {"dev.sqlite": b"1" * (9 << 20)})
    job = Job(home, repo).open()
    assert (job.root / "dev.sqlite").stat().st_size == 9 << 20
    work = job.write({"a.txt": "a\n"}).shell("echo row >> dev.sqlite").end()
    assert changes(work) == {"a.txt": "added"} and "not applied: dev.sqlite" in work.warnings[-1]
    assert not is_stored()
    write_files(repo, {"dev.sqlite": b"2" * (9 << 20)})
    assert job.apply().status == "applied" and not is_stored()


@pytest.mark.parametrize("isolation", ["worktree", "none"])
def test_the_pages_of_a_long_diff_add_up_and_follow_the_work(home, repo, monkeypatch, isolation):
    monkeypatch.setattr(diffs, "_PIECE_CHARS", 100)
    job = Job(home, repo, isolation=isolation)
    for text in ("naïve 文件\r\n", "later\n"):
        job.run({"a.txt": text * 60, "src/b.txt": "b\n"})
        whole = job.diff()
        pages = [job.workspaces.diff_page("t1", offset, 170) for offset in range(0, len(whole), 170)]
        assert "".join(page.text for page in pages) == whole and text in whole
        assert {page.total_chars for page in pages} == {len(whole)}
        assert [len(page.files) for page in pages[:2]] == [2, 0]
    assert job.workspaces.diff_page("t1", 0, 999, ["src"]).text == whole[whole.index("diff --git a/src") :]
    with pytest.raises(RequestError, match="there are only"):
        job.workspaces.diff_page("t1", len(whole) + 1, 170)
    job.workspaces.housekeeping.forget("t1", force=True)
    assert list((home.state_dir / "work/diffs").iterdir()) == []


def test_the_list_of_files_stands_a_folder_in_for_those_that_do_not_fit():
    files = [FileChange(f"src/generated/{number}.py", "added", 2, 0) for number in range(19_000)]
    files += [FileChange("src/app.py", "renamed", 1, 1, "app.py"), FileChange("logo.png", "modified", None, None)]
    assert file_list(files).split("\n")[1:-1] == [
        "modified logo.png",
        "renamed app.py -> src/app.py +1 -1",
        "19000 files in src/generated/ +38000 -0",
    ]


def test_work_that_cannot_be_saved_can_be_discarded(home, repo):
    job = Job(home, repo).open()
    with open(job.root / "dump", "wb") as file:
        file.truncate(600 << 20)
    assert "Discarding it instead deletes that folder" in job.end().warnings[-1]
    assert job.discard().status is None
    assert_tidy(home, repo)


def test_work_that_a_new_clone_lacks_is_a_clear_error(home, repo):
    job = Job(home, repo)
    job.run({"a.txt": "a\n"})
    repo.rename(repo.with_name("old"))
    git(repo.parent, "clone", "-q", "--no-local", "--single-branch", "old", repo.name)
    for action in (job.apply, job.diff):
        with pytest.raises(WorkspaceError, match="may have been cloned again"):
            action()
