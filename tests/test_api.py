import dataclasses
import subprocess
import sys

import anyio
import pytest

import mcp_subagents
from mcp_subagents import RequestError, SettingsError, Subagents
from mcp_subagents.api import TaskArguments
from mcp_subagents.server.schemas import ARGUMENTS
from tests.support.host import define
from tests.support.model import Hold, call, text_of, write

pytestmark = pytest.mark.anyio


async def reached(hold):
    await anyio.to_thread.run_sync(hold.reached)


def test_the_exports_are_these_and_no_others():
    errors = {"SubagentsError", "RequestError", "SettingsError", "StoreError", "WorkspaceError"}
    assert set(mcp_subagents.__all__) == {"Subagents", "TaskView", "TaskEvent", "__version__", *errors}
    assert all(getattr(mcp_subagents, name) for name in mcp_subagents.__all__)
    assert all(issubclass(getattr(mcp_subagents, name), mcp_subagents.SubagentsError) for name in errors)
    methods = {"run", "start", "get", "wait", "list", "watch", "send", "cancel", "diff", "apply", "discard"}
    assert {name for name in dir(Subagents) if not name.startswith("_")} == methods


def test_the_arguments_are_those_of_the_tool():
    assert {*TaskArguments.__annotations__, "subagent_type", "prompt", "run_in_background"} == {
        *ARGUMENTS["TaskCreate"]
    }


def test_importing_the_package_loads_none_of_the_api():
    script = "import sys, mcp_subagents; print(sorted(name for name in sys.modules if 'subagents' in name))"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert loaded.strip() == "['mcp_subagents', 'mcp_subagents.errors']"


def test_listing_tools_needs_nothing_that_runs_a_task():
    script = "import sys, mcp_subagents.cli.serve, mcp_subagents.server.stdio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = ("tools.toolbox", "sandbox", "providers", "workspace.manager", "runs.run")
    assert [name for name in slow if f"mcp_subagents.{name}" in loaded] == []


async def test_a_script_runs_reviews_and_applies_and_a_conflict_raises(model, repo):
    model.says(write("a.txt", "first\n"), "Wrote it.", cue="First")
    model.says(write("a.txt", "second\n"), "Wrote it.", cue="Second")
    async with Subagents(repo) as agents:
        first = await agents.run("general", "First")
        second = await agents.run("general", "Second")
        assert (first.state, first.report, [file.path for file in first.files]) == ("completed", "Wrote it.", ["a.txt"])
        assert "+first" in await agents.diff(first.id)
        assert (await agents.apply(first.id)).work.status == "applied"
        with pytest.raises(RequestError, match=r"conflicts with the checkout in a\.txt"):
            await agents.apply(second.id)
        assert (await agents.discard(second.id)).work.status == "discarded"
        assert [task.id for task in await agents.list(limit=1)] == [second.id]
        assert [task.id for task in await agents.list(cursor=second.id)] == [first.id]
    assert (repo / "a.txt").read_text() == "first\n"


async def test_a_question_returns_to_the_script_and_a_view_does_not_change(model, repo):
    define(repo / ".subagents/agents", "asker", "tools: AskUserQuestion")
    model.says(call("AskUserQuestion", question="Which one?"), "Done.")
    async with Subagents(repo) as agents:
        asking = await agents.run("asker", "Go")
        await agents.send(asking.id, "The blue one.")
        assert (await agents.wait(asking.id)).state == "completed"
    assert (asking.state, asking.question.text, asking.evidence.turns) == ("waiting", "Which one?", 1)
    assert "The blue one." in text_of(model.requests[-1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        asking.state = "completed"


async def test_cancelling_and_leaving_stop_tasks_and_keep_their_work(model, repo):
    model.says(write("a.txt"), held := Hold())
    with pytest.raises(ZeroDivisionError):
        async with Subagents(repo) as agents:
            async with anyio.create_task_group() as group:
                group.start_soon(agents.run, "general", "Abandoned")
                await reached(held)
                group.cancel_scope.cancel()
            stopped = await agents.start("general", "Stopped")
            await agents.start("general", "Left")
            await reached(held)
            await reached(held)
            assert (await agents.cancel(stopped.id)).state == "cancelled"
            raise ZeroDivisionError
    async with Subagents(repo) as agents:
        found = {task.description: (task.stop_reason, len(task.files)) for task in await agents.list()}
    assert found == {"Abandoned": ("cancelled", 1), "Stopped": ("cancelled", 1), "Left": ("interrupted", 1)}


async def test_every_reader_sees_the_changes_that_another_service_makes(model, repo):
    model.says(write("a.txt"), held := Hold("Done."))
    async with Subagents(repo) as agents, Subagents(repo) as onlooker:
        early = aiter(onlooker.watch())
        task = await agents.start("general", "Go")
        await reached(held)
        readers = [early, aiter(onlooker.watch())]

        async def next_events():
            events = [await anext(reader) for reader in readers]
            return [(event.kind, event.task.id, event.task.work.status) for event in events]

        assert await next_events() == [("running", task.id, None)] * 2
        held.release()
        await agents.wait(task.id)
        assert await next_events() == [("ended", task.id, "ready")] * 2
        await agents.apply(task.id)
        assert await next_events() == [("work", task.id, "applied")] * 2
        for reader in readers:
            await reader.aclose()


@pytest.mark.parametrize(
    ("agent", "arguments", "code", "remedy"),
    [
        ("genral", {}, "unknown_agent", "general"),
        ("general", {"write_scopes": "src"}, "bad_argument", "list"),
        ("general", {"isolation": "branch"}, "bad_argument", "worktree"),
        ("general", {"task_id": "missing"}, "unknown_task", "new task"),
    ],
)
async def test_a_wrong_request_raises_and_starts_nothing(repo, agent, arguments, code, remedy):
    async with Subagents(repo) as agents:
        with pytest.raises(RequestError, match=remedy) as raised:
            await agents.run(agent, "Go", **arguments)
        assert (raised.value.code, await agents.list()) == (code, [])


async def test_a_wrong_folder_or_setting_raises(repo, home):
    with pytest.raises(RequestError, match="not a folder"):
        Subagents(repo / "missing")
    home.config_file.write_text("max_turnz = 1")
    with pytest.raises(SettingsError, match="max_turnz"):
        async with Subagents(repo):
            pass
