import json
import re

import pytest

from tests.support.model import Hold, call, calls, text_of, write
from tests.support.repos import git, write_files

BOTH_ERAS = pytest.mark.parametrize("modern", [False, True], ids=["legacy", "modern"])


@BOTH_ERAS
def test_a_reader_answers_with_its_last_message_and_the_servers_evidence(serve, model, modern):
    model.says(call("Read", file_path="src/app.py"), call("Read", file_path="gone.py"), "<think>hm</think>VALUE is 1.")
    reply = serve(modern=modern).call("explore", prompt="What is VALUE?", description="Find VALUE")

    assert (reply.ending, reply.report, reply.is_error) == (("completed", "done"), "VALUE is 1.", False)
    assert (reply.xml.get("agent"), reply.xml.get("description")) == ("explore", "Find VALUE")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", reply.xml.get("started"))
    counts = [reply.evidence.get(name) for name in ("model", "turns", "tool_calls", "failed_tool_calls")]
    assert counts == ["openai/scripted", "3", "2", "1"]
    assert int(reply.evidence.get("input_tokens")) > 0
    assert "VALUE = 1" in model.results()[0]


def test_a_writers_changes_end_on_a_branch_and_reach_the_checkout_only_when_applied(serve, model, repo):
    edit = call("Edit", file_path="src/app.py", old_string="1", new_string="2")
    model.says(call("Read", file_path="src/app.py"), calls(edit, write("NEW.md")), "Changed it, and LICENSE too.")
    host = serve(forked=False)
    reply = host.call("general", prompt="Raise VALUE")

    assert reply.ending == ("completed", "done")
    assert reply.files == {"src/app.py": "modified", "NEW.md": "added"}
    assert (reply.one("worktree").get("branch"), reply.one("worktree").get("status")) == (f"agent/{reply.id}", "ready")
    assert git(repo, "show", f"agent/{reply.id}:src/app.py") == "VALUE = 2\n"
    assert git(repo, "status", "--porcelain") == ""
    assert "+VALUE = 2" in host.get(reply.id, view="diff").one("task_diff").text

    assert host.call("TaskApply", task_id=reply.id).one("worktree").get("status") == "applied"
    assert (repo / "src/app.py").read_text() == "VALUE = 2\n"


def test_a_writer_that_changes_nothing_leaves_no_branch(serve, model, repo):
    host = serve()
    reply = host.call("TaskCreate", subagent_type="general-purpose", prompt="Look")
    assert (reply.state, reply.xml.get("agent"), reply.all("worktree")) == ("completed", "general", [])
    assert host.call("TaskApply", task_id=reply.id).all("worktree") == []
    host.leave()
    assert git(repo, "branch", "--list", "agent/*") == ""
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@BOTH_ERAS
def test_the_tool_list_is_small_flat_and_truthfully_annotated(serve, modern):
    host = serve(modern=modern)
    tools = host.tools()

    readers = {"explore", "plan", "code-review", "scout", "TaskList", "TaskGet"}
    assert set(tools) == readers | {"general", "work", "TaskCreate", "TaskUpdate", "TaskApply"}
    assert {name for name, tool in tools.items() if tool["annotations"]["readOnlyHint"]} == readers
    assert "verify" not in tools["explore"]["inputSchema"]["properties"]
    text = json.dumps(list(tools.values()))
    assert len(text) <= 11_000
    assert not re.search(r'\$ref|anyOf|"null"|additionalProperties', text)
    assert all(words in host.info["instructions"] for words in ("self-contained", "one message", "TaskGet"))


def test_first_requests_are_small_and_later_ones_only_append(serve, model):
    model.says(call("List"), call("Grep", pattern="VALUE"), "Done.")
    host = serve()
    for agent, limit in (("explore", 4500), ("general", 8000)):
        model.requests.clear()
        assert host.call(agent, prompt="Where is VALUE set?").state == "completed"
        first, *later = model.requests
        assert len(json.dumps(first, separators=(",", ":"))) <= limit
        for before, after in zip(model.requests, later, strict=False):
            assert after["tools"] == before["tools"]
            assert after["messages"][: len(before["messages"])] == before["messages"]


def test_each_task_has_a_fresh_context_and_siblings_share_a_prefix(serve, model, repo):
    write_files(repo, {"CLAUDE.md": "Use tabs.\n@docs/more.md\n", "docs/more.md": "No globals."})
    host = serve()
    host.call("general", prompt="First brief")
    host.call("general", prompt="Second brief")
    first, second = model.requests
    assert (first["messages"][0], first["tools"]) == (second["messages"][0], second["tools"])
    assert "Use tabs.\nNo globals." in text_of(first, "system")
    assert "First brief" not in text_of(second)


def test_a_brief_attaches_the_files_that_the_agent_may_read(serve, model, repo, user_home):
    (repo / ".env").write_text("PASSWORD=hunter2\n")
    (user_home / "diary").write_text("private thoughts")
    reply = serve().call("explore", prompt="See @src/app.py, @.env, @~/diary and @property. Mail me@README.md")
    sent = text_of(model.requests[0])
    assert "VALUE = 1" in sent
    assert not any(text in sent for text in ("hunter2", "private thoughts", "# Project\n"))
    assert [denied.get("subject") for denied in reply.all("denied")] == [".env", "~/diary"]


def test_progress_names_the_queue_position_the_turn_and_the_tool(serve, model):
    first, second = Hold(), Hold()
    model.says(first, cue="first")
    model.says(call("List"), second, cue="second")
    host = serve(max_concurrent=1)
    host.start("explore", prompt="first")
    pending = host.send(
        "tools/call", {"name": "explore", "arguments": {"prompt": "second"}, "_meta": {"progressToken": 7}}
    )

    seen = []

    def wait_for(message):
        while message not in [each["message"] for each in seen]:
            seen.append(host.notified("notifications/progress"))

    wait_for("queued, position 1")
    first.release()
    wait_for("turn 2: thinking after List .")
    second.release()
    assert host.finish(pending).state == "completed"
    assert [each["progress"] for each in seen] == list(range(1, len(seen) + 1))


def test_a_long_report_is_paged_by_code_point_within_the_reply_limit(serve, model):
    report = "".join(f"línea {number} <b>&</b> 漢字 🎉 </task_result>\r\n" for number in range(900)) + "status=partial"
    model.says(report)
    host = serve()
    reply = host.call("explore", prompt="Write a lot")
    assert reply.xml.get("reported_status") == "partial"
    pages = [reply]
    while offset := pages[-1].one("task_result").get("next_offset"):
        pages.append(host.get(reply.id, offset=int(offset)))
    assert "".join(page.report for page in pages) == report
    assert all(len(page.raw.encode()) <= 11_000 and page.evidence is not None for page in pages)
    assert host.get(reply.id, offset=10**7).code == "bad_argument"
    assert "## Requester" in host.get(reply.id, view="transcript").one("task_transcript").text
