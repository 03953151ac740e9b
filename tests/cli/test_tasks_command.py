import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from mcp_subagents.cli.tasks.tree import picture
from mcp_subagents.render.view import TaskView
from mcp_subagents.store.task import Task
from tests.support.host import PATIENCE, PROGRAM, cli, define
from tests.support.model import Hold, call, calls, write
from tests.support.repos import git, make_repo
from tests.support.terminal import in_terminal

HOSTILE = "[/bold][link=x]a\x1b]0;title\x07\x9b2J"
SPELLED = r"[/bold][link=x]a\x1b]0;title\x07\x9b2J"


def tasks(*args, cwd, code=0):
    done = cli("tasks", *args, cwd=cwd)
    assert done.returncode == code, done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr and "Traceback" not in done.stderr
    return json.loads(done.stdout) if "--json" in args else done.stdout + done.stderr


def test_list_shows_this_projects_tasks_and_flags_may_come_first(serve, model, repo, tmp_path, user_home):
    other = make_repo(tmp_path.resolve() / "other", {})
    host = serve("--project", repo, "--project", other)
    here = host.call("explore", prompt="Look", description="Look here", project=str(repo)).id
    there = host.call("explore", prompt="Look", project=str(other)).id

    heading, row = tasks(cwd=repo / "src").splitlines()
    assert heading.startswith("ID") and row.split()[:3] == [here, "completed", "explore"] and row.endswith("Look here")
    assert [each["id"] for each in tasks("--json", cwd=user_home)] == [there, here]
    assert [each["id"] for each in tasks("--project", other, "--json", "list", cwd=repo)] == [there]
    assert [each["id"] for each in tasks("--all", "--limit", "1", "--json", cwd=repo)] == [there]


def test_an_ambiguous_prefix_names_its_matches(serve, model, repo):
    host, by_letter = serve(), {}
    while (second := host.call("explore", prompt="Look").id)[0] not in by_letter:
        by_letter[second[0]] = second
    error = tasks("show", second[0], "--json", cwd=repo, code=1)["error"]
    assert error["code"] == "ambiguous_id" and second in error["message"] and by_letter[second[0]] in error["message"]
    assert "There is no task" in tasks("stop", "", cwd=repo, code=1)


def test_show_gives_everything_and_no_text_acts_on_the_terminal(serve, model, repo):
    model.says(calls(write(f"odd{HOSTILE}".replace("/", ""), f"{HOSTILE}\n"), write(".git/config")), f"Did {HOSTILE}")
    task_id = serve().call("general", prompt="Write", description=HOSTILE).id

    with in_terminal("tasks", "show", task_id[:6], cwd=repo) as terminal:
        assert terminal.finish() == 0
    assert not set("\x1b\x07\x9b") & set(terminal.text)
    assert f"\x1b[32m+{SPELLED}" in terminal.raw
    for words in (f"│ Did {SPELLED}", "2 tool calls (1 failed)", "denied    Write .git/config", "│ ## Requester"):
        assert words in terminal.text
    data = tasks("show", task_id, "--json", cwd=repo)
    assert data["report"] == f"Did {HOSTILE}" and f"+{HOSTILE}" in data["diff"] and data["work"]["status"] == "ready"


def test_apply_discard_and_gc_never_lose_work_that_was_not_named(serve, model, repo):
    model.says(write("same.txt", "one\n"), "Done.", cue="first")
    model.says(write("same.txt", "two\n"), "Done.", cue="second")
    model.says(write("third.txt"), "Done.", cue="third")
    host = serve()
    first, second, third = (host.call("general", prompt=cue).id for cue in ("first", "second", "third"))

    assert "same.txt  +1 -0" in tasks("apply", first, cwd=repo)
    assert "Nothing was written" in tasks("apply", second, cwd=repo, code=1)
    assert (repo / "same.txt").read_text() == "one\n"
    assert tasks("discard", third, "--json", cwd=repo)["work_status"] == "discarded"
    assert tasks("gc", "--json", cwd=repo) == {"freed": [third], "kept": [second], "expired": 0}
    assert git(repo, "show", f"agent/{second}:same.txt") == "two\n"
    assert f"Freed what was kept for 1 task: {second}" in tasks("gc", second[:6], cwd=repo)
    assert git(repo, "branch", "--list", "agent/*") == ""


def test_gc_deletes_tasks_past_their_retention(serve, model, repo, home):
    host = serve()
    host.call("explore", prompt="Look")
    host.leave()
    with closing(sqlite3.connect(home.state_dir / "tasks.db")) as db, db:
        db.execute("UPDATE tasks SET ended = 1")
    assert "Deleted 1 task older than" in tasks("gc", cwd=repo)


def test_policy_files_are_applied_only_when_a_person_at_a_terminal_confirms(serve, model, repo):
    model.says(calls(write(".mcp.json", "{}\n"), write("plain.txt")), "Done.")
    task_id = serve().call("general", prompt="Configure").id

    piped = cli("tasks", "apply", task_id, cwd=repo, input="y\n")
    assert piped.returncode == 1 and ".mcp.json" in piped.stderr
    for typed, code in (("", 1), ("y", 0)):
        assert git(repo, "status", "--porcelain") == ""
        with in_terminal("tasks", "apply", task_id, cwd=repo) as terminal:
            terminal.expect("may do:\n  .mcp.json\nApply all")
            terminal.type(typed)
            assert terminal.finish() == code
    assert (repo / ".mcp.json").exists() and (repo / "plain.txt").exists()


def test_an_approval_shows_its_request_and_settles_no_other(serve, model, repo, home):
    define(home.agents_dir, "careful", "tools: Write\npermission:\n  edit: ask")
    model.says(write("one.txt"), write("two\u200b.txt"), write("three.txt"), "Done.")
    host = serve(terminal_approval=True)
    task_id = host.start("careful", prompt="Write")
    host.until(task_id, "waiting")

    with in_terminal("tasks", "approve", task_id, cwd=repo) as slow:
        slow.expect("Allow this once?")
        assert "Write: one.txt" in slow.text
        denied = tasks("deny", task_id, "--reason", "Not that one.", "--json", cwd=repo)
        host.until(task_id, "waiting")
        slow.type("y")
        assert slow.finish() == 1 and "nothing was answered" in slow.text
    assert "Not that one." in model.results()[0]
    assert "nothing was answered" in tasks("approve", task_id, "--question", denied["question"]["id"], cwd=repo, code=1)
    assert r"Write: two\u200b.txt" in tasks("approve", task_id, cwd=repo)
    host.until(task_id, "waiting")

    assert "ended as cancelled. Its work: 1 file +1 -0, ready." in tasks("stop", task_id, cwd=repo)
    assert host.get(task_id).files == {"two\u200b.txt": "added"}


@pytest.mark.posix
def test_watch_draws_a_tree_on_a_terminal_and_prints_changes_in_a_pipe(serve, model, repo):
    hold = Hold("Found.")
    model.says(call("Agent", subagent_type="explore", prompt="the part", description=HOSTILE), "Led.", cue="the whole")
    model.says(call("Grep", pattern="VALUE"), hold, cue="the part")
    task_id = serve().start("work", prompt="the whole")
    hold.reached()

    def piped(*args):
        argv = [*PROGRAM, "tasks", "watch", *args]
        return subprocess.Popen(argv, cwd=repo, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    with piped() as abandoned, piped(task_id, "--json") as kept, in_terminal("tasks", "watch", cwd=repo) as terminal:
        try:
            assert abandoned.stdout.readline().startswith(f"{task_id}  running     work  turn 1: Agent")
            abandoned.stdout.close()
            abandoned.wait(PATIENCE)
            assert abandoned.stderr.read() == ""
            assert json.loads(kept.stdout.readline())["state"] == "running"
            terminal.expect("turn 2: thinking after Grep")
        finally:
            hold.release()
        changes = [json.loads(line) for line in kept.stdout]
        assert kept.wait() == 0 and [each["state"] for each in changes if each["id"] == task_id][-1] == "completed"
        terminal.expect("2 completed")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 0
    assert "└ ● " in terminal.text and r"explore [/bold][link=x]a\x1b" in terminal.text
    assert not set("\x1b\x07\x9b") & set(terminal.text)


def test_watch_notices_a_killed_server(serve, model, repo):
    model.says(hold := Hold())
    host = serve()
    task_id = host.start("explore", prompt="Look")
    hold.reached()
    host.kill()
    assert "incomplete  explore  interrupted" in tasks("watch", task_id, cwd=repo, code=1)


def test_a_crowded_picture_fits_the_screen_and_keeps_what_needs_a_person():
    states = ["completed"] * 30 + ["running"] * 30 + ["waiting"]
    crowd = [Task(f"task{at:04}", "general", "漢字" * 40, "/", at, state=state) for at, state in enumerate(states)]
    lines = picture([TaskView.of(task) for task in crowd], 80, 24).split()
    assert len(lines) < 24 and max(line.cell_len for line in lines) == 80
    text = "\n".join(line.plain for line in lines)
    assert "task0060" in text and "task0000" not in text and "30 running, 1 waiting, 30 completed" in text


def test_a_check_that_fails_on_the_merged_result_is_shown_and_so_is_the_commit(serve, model, repo):
    git(repo, "config", "user.name", "Someone")
    git(repo, "config", "user.email", "someone@example.invalid")
    model.says(write("a.txt"), "Done.")
    task_id = serve().call("general", prompt="Write", verify="test ! -f clash.txt").id
    (repo / "clash.txt").touch()
    assert f'--task-id {task_id} "Make the check pass."' in tasks("apply", task_id, "--reverify", cwd=repo, code=1)
    assert "exit 1 (on the merged result)" in tasks("show", task_id, "--report", cwd=repo)
    tasks("apply", task_id, "--commit", "Add a", cwd=repo)
    assert f"commit    {git(repo, 'rev-parse', 'HEAD')[:12]}" in tasks("show", task_id, "--report", cwd=repo)


def test_a_conflict_that_the_agent_cannot_resolve_is_not_sent_to_it(serve, model, repo):
    (repo / "README.md").write_text("Mine\n")
    model.says(call("Bash", command="echo Theirs > README.md"), "Done.")
    task_id = serve().call("general", prompt="Write").id
    refusal = tasks("apply", task_id, "--branch", "topic", cwd=repo, code=1)
    assert "commit them first" in refusal and "--task-id" not in refusal


def test_attempts_that_all_failed_show_their_usage_and_what_became_of_their_work(serve, model, repo):
    model.says(write("a.txt"), "status=failed")
    group = serve().call("general", prompt="Write", attempts=2)
    first, second = (each.get("id") for each in group.all("attempt"))
    tokens = sum(int(group.one("tree").get(name)) for name in ("input_tokens", "output_tokens"))
    assert f"3 tasks, {tokens:,} tokens" in tasks("show", group.id, "--report", cwd=repo)
    assert f"Discarded the attempts of task {group.id}: {first}, {second}" in tasks("discard", group.id, cwd=repo)
    assert "This is unfinished work" in tasks("apply", first, cwd=repo)


def test_the_list_names_the_attempt_that_won_and_does_not_call_it_discarded(serve, model, repo):
    model.says(write("a.txt"), "Done.")
    group = serve().call("general", prompt="Write", attempts=2)
    tasks("apply", group.id, cwd=repo)

    work = {row.split()[0]: row.split()[3] for row in tasks(cwd=repo).splitlines()}
    shown = {each.get("winner"): work[each.get("id")] for each in group.all("attempt")}
    assert (work[group.id], shown) == ("applied", {"true": "won", None: "discarded"})
