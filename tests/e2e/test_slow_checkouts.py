"""In a large repository the model is asked while the worktree is still being made."""

import os
import shutil

import pytest

from tests.support.model import Hold, bash, call, text_of, write
from tests.support.repos import git, make_repo, write_files

pytestmark = pytest.mark.posix


class Checkouts:
    """A `git` whose checkouts wait until they are released or made to fail."""

    def __init__(self, folder):
        self._verdict = folder / "verdict"
        wait = f"until [ -s {self._verdict} ]; do sleep 0.02; done; . {self._verdict}"
        script = f'#!/bin/sh\ncase "$*" in *"read-tree --reset"*) {wait};; esac\nexec {shutil.which("git")} "$@"\n'
        write_files(folder, {"git": script})
        (folder / "git").chmod(0o755)
        self.env = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}

    def release(self):
        self._verdict.write_text("true\n")

    def fail(self):
        self._verdict.write_text("echo 'fatal: no room' >&2; exit 128\n")


@pytest.fixture
def checkouts(repo, tmp_path):
    write_files(repo, {f"{'a' * 200}/{'b' * 200}/{'c' * 200}/{number}": "" for number in range(320)})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "A large index")
    write_files(repo, {"src/app.py": "VALUE = 2\n"})
    held = Checkouts(tmp_path / "programs")
    yield held
    held.release()


def test_calls_wait_for_the_files_and_the_first_result_says_what_is_missing(serve, model, repo, checkouts):
    make_repo(repo / "nested", {"file": ""})
    asked = Hold(call("Read", file_path="src/app.py"))
    model.says(asked, bash("cat src/app.py"), write("NEW.md"), "Done.")
    host = serve(env=checkouts.env)
    task_id = host.start("general", prompt="Go")
    asked.reached()
    asked.release()
    assert "## HEAD (no branch)\n M src/app.py\n" in text_of(model.requests[0])

    checkouts.release()

    reply = host.until(task_id, "completed")
    read, command, _ = model.results()
    assert reply.files == {"NEW.md": "added"}
    assert "VALUE = 2" in read and "not in the worktree: nested" in read
    assert "VALUE = 2" in command and "nested" not in command


def test_a_report_that_comes_before_the_files_is_checked_on_them(serve, model, checkouts):
    asked = Hold("Nothing to do.")
    model.says(asked)
    host = serve(env=checkouts.env)
    task_id = host.start("general", prompt="Go", verify="grep 'VALUE = 2' src/app.py")
    asked.reached()
    asked.release()
    checkouts.release()
    assert host.until(task_id, "completed").one("verify").get("exit") == "0"


def test_a_checkout_that_fails_ends_the_task_while_the_model_thinks(serve, model, repo, checkouts):
    asked = Hold()
    model.says(asked)
    host = serve(env=checkouts.env)
    task_id = host.start("general", prompt="Go")
    asked.reached()
    checkouts.fail()

    reply = host.until(task_id, "error")
    assert reply.ending == ("error", "workspace") and "no room" in reply.raw
    host.leave()
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("is_killed", [False, True], ids=["cancelled", "killed"])
def test_a_task_that_is_stopped_before_its_files_are_there_can_be_continued(serve, model, checkouts, is_killed):
    asked = Hold()
    model.says(asked)
    model.says(write("NEW.md"), "Done.", cue="Go on")
    host = serve(env=checkouts.env)
    task_id = host.start("general", prompt="Begin")
    asked.reached()
    if is_killed:
        host.kill()
        checkouts.fail()
    else:
        cancelling = host.begin("TaskUpdate", task_id=task_id, cancel=True)
        checkouts.release()
        assert host.finish(cancelling).state == "cancelled"

    reply = serve().call("general", task_id=task_id, prompt="Go on")
    assert (reply.state, reply.files) == ("completed", {"NEW.md": "added"})


def test_a_file_that_the_brief_names_is_attached(serve, model, checkouts):
    serve().call("general", prompt="Look at @src/app.py")
    assert "VALUE = 2" in text_of(model.requests[0])


def test_a_rule_against_edits_binds_the_first_command(serve, model, home, repo, checkouts):
    home.config_file.write_text('[permission.edit]\n"src/app.py" = "deny"\n')
    model.says(bash("echo 3 > src/app.py"), "Done.")
    assert serve().call("general", prompt="Go").files == {}
