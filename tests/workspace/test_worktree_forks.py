import pytest

from tests.support.repos import git, write_files
from tests.support.worktrees import LINES, Job, assert_tidy, changes


def test_a_fork_starts_from_unapplied_work_and_goes_its_own_way(home, repo):
    source = Job(home, repo)
    source.run({"one.txt": "1\n"})
    fork = source.fork("t2")
    assert changes(fork.run({"two.txt": "2\n"})) == {"one.txt": "added", "two.txt": "added"}
    assert fork.opened.notes == () and "two.txt" not in source.diff()
    assert "two.txt" in source.fork("t2").diff()
    assert fork.apply().status == source.apply().status == "applied"


@pytest.mark.parametrize("arrival", ["apply", "cherry-pick"])
def test_a_forks_reverts_count_once_the_sources_work_is_in_the_checkout(home, repo, arrival):
    source = Job(home, repo)
    work = source.run({"debug.txt": "x\n", "README.md": "bad\n"})
    fork = source.fork("t2")
    fork.open().shell("rm debug.txt; git show HEAD:README.md > README.md").end()
    source.apply() if arrival == "apply" else git(repo, "cherry-pick", "-n", work.branch)
    assert fork.apply().status == "applied"
    assert not (repo / "debug.txt").exists() and git(repo, "diff", "HEAD") == ""


def test_two_forks_edit_the_sources_new_file_and_the_source_undoes_neither(home, repo):
    source = Job(home, repo)
    source.run({"new.txt": LINES})
    forks = [source.fork("t2"), source.fork("t3")]
    for fork, line in zip(forks, ("line 1\n", "line 28\n"), strict=True):
        fork.run({"new.txt": LINES.replace(line, "")})
    assert [job.apply().status for job in (*forks, source)] == ["applied"] * 3
    assert (repo / "new.txt").read_text() == LINES.replace("line 1\n", "").replace("line 28\n", "")
    assert_tidy(home, repo)


def test_a_fork_brings_the_sources_work_again_if_the_user_removed_it(home, repo):
    source = Job(home, repo)
    source.run({"one.txt": "1\n"})
    (fork := source.fork("t2")).run({"two.txt": "2\n"})
    source.apply()
    (repo / "one.txt").unlink()
    fork.apply()
    assert git(repo, "status", "--short") == "?? one.txt\n?? two.txt\n"


def test_a_fork_keeps_what_a_live_source_had_whatever_becomes_of_it(home, repo):
    source = Job(home, repo).open().write({"a.txt": "then\n"})
    fork = source.fork("t2")
    source.write({"a.txt": "later\n"}).end()
    assert source.workspaces.housekeeping.forget("t1", force=True)
    git(repo, "gc", "-q", "--prune=now")
    assert (fork.open().root / "a.txt").read_text() == "then\n"
    assert "had not ended" in fork.opened.notes[0]
    fork.end()
    assert fork.open().opened.notes == ()
    fork.end()


def test_a_fork_is_told_when_its_files_lack_the_work_in_its_history(home, repo):
    source = Job(home, repo)
    source.run({"a.txt": "a\n"})
    in_place = source.fork("t2", "none").open()
    assert "have not been applied" in in_place.opened.notes[0]
    in_place.end()
    source.discard()
    late = source.fork("t3").open()
    assert "were discarded" in late.opened.notes[0] and not (late.root / "a.txt").exists()
    late.end()


@pytest.mark.parametrize("users", [LINES, LINES + "unrelated\n"])
def test_a_fork_brings_again_whatever_part_of_the_sources_work_the_user_undid(home, repo, users):
    write_files(repo, {"app.py": LINES})
    source = Job(home, repo)
    source.run({"app.py": LINES.replace("line 5\n", "feature\n"), "stays.txt": "1\n", "debug.txt": "x\n"})
    fork = source.fork("t2")
    fork.open().shell("rm debug.txt").end()
    source.apply()
    write_files(repo, {"app.py": users})
    assert fork.apply().warnings[0].endswith("so they are back: app.py.")
    assert (repo / "app.py").read_text() == users.replace("line 5\n", "feature\n")
    assert (repo / "stays.txt").exists() and not (repo / "debug.txt").exists()


def test_a_fork_names_shared_work_that_the_user_has_since_rewritten(home, repo):
    source = Job(home, repo)
    source.run({"README.md": "agent's\n"})
    (fork := source.fork("t2")).run({"two.txt": "2\n"})
    source.apply()
    write_files(repo, {"README.md": "user's\n"})
    work = fork.apply()
    assert (work.status, (repo / "README.md").read_text()) == ("applied", "user's\n")
    assert work.warnings[0].endswith("Your edits were kept: README.md.")


def test_a_forks_revert_holds_in_a_file_where_the_user_undid_something_else(home, repo):
    def with_changes(*numbers):
        return "".join(f"line {number}{'!' * (number in numbers)}\n" for number in range(30))

    write_files(repo, {"app.py": LINES})
    source = Job(home, repo)
    source.run({"app.py": with_changes(2, 18)})
    (fork := source.fork("t2")).run({"app.py": with_changes(2, 10)})
    source.apply()
    write_files(repo, {"app.py": with_changes(18)})
    fork.apply()
    assert (repo / "app.py").read_text() == with_changes(2, 10)


def test_a_fork_follows_a_shared_file_that_the_user_renamed(home, repo):
    source = Job(home, repo)
    source.run({"new.py": LINES})
    (fork := source.fork("t2")).run({"new.py": LINES + "more\n"})
    source.apply()
    (repo / "new.py").rename(repo / "better.py")
    assert fork.apply().warnings == ()
    assert (repo / "better.py").read_text() == LINES + "more\n" and not (repo / "new.py").exists()
