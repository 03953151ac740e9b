import pytest

from tests.support.repos import git, make_repo, write_files
from tests.support.worktrees import LINES, Job, changes


@pytest.fixture
def project(tmp_path):
    files = {".gitignore": "lib/\n/app/.env\n/app/env/\n", ".worktreeinclude": "/app/.env\n", "app/util.js": LINES}
    return make_repo(tmp_path.resolve() / "project", files)


def test_a_file_that_is_moved_to_an_ignored_path_is_named(home, project):
    work = Job(home, project).open().shell("mkdir lib; mv app/util.js lib").end()
    assert changes(work) == {"app/util.js": "deleted"}
    assert work.warnings == ("Ignored files that commands made are not part of the work: lib/.",)


@pytest.mark.parametrize("edits", [[], ["echo A=2 > app/.env"]])
def test_a_copied_file_stays_out_of_the_work_when_it_is_renamed(home, project, edits):
    write_files(project, {"app/.env": "SECRET=1\n"})
    job = Job(home, project).open().shell("echo UNRELATED=1 > .env")
    for command in (*edits, "mv app/.env x"):
        job.shell(command)
    work = job.end()
    assert changes(work) == {".env": "added"} and "not applied: x." in work.warnings[0]
    assert (home.state_dir / "work/kept/t1/x").read_text() == ("A=2\n" if edits else "SECRET=1\n")
    job.apply()
    assert not job.workspaces.housekeeping.forget("t1")


def test_a_renamed_folder_takes_no_copied_file_or_shared_environment_into_the_work(home, project):
    write_files(project, {"app/.env": "SECRET=1\n", "app/env/pyvenv.cfg": "home = /usr/bin\n"})
    job = Job(home, project).open()
    work = job.shell("test -e app/env/pyvenv.cfg && mv app web").end()
    assert git(project, "ls-tree", "-r", "--name-only", work.branch, "web") == "web/util.js\n"
    assert "not applied: web/.env." in work.warnings[0]
