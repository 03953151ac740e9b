import sqlite3
import threading
from contextlib import closing

import anyio
import pytest

from mcp_subagents.errors import RequestError, StoreError
from mcp_subagents.requests import Caller, Filter, TaskRequest
from mcp_subagents.settings.options import GlobalOptions
from mcp_subagents.tasks.service import TaskService
from mcp_subagents.workspace.housekeeping import Housekeeping
from tests.support.model import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture
async def service(home, repo, model):
    async with TaskService(GlobalOptions(home, (repo,), (), {})) as opened:
        yield opened


async def run(service, prompt, **arguments):
    submitted = await service.submit(TaskRequest("explore", prompt, **arguments), Caller(service.options.projects))
    return await service.wait(submitted.id)


def run_sql(home, statement, *values):
    with closing(sqlite3.connect(home.state_dir / "tasks.db")) as db, db:
        db.execute(statement, values)


@pytest.mark.parametrize("left_running", [False, True])
async def test_an_unreadable_record_is_listed_as_such_and_hides_no_other(service, home, left_running):
    damaged = await run(service, "Damaged")
    await run(service, "Sound")
    run_sql(home, "UPDATE records SET data = json_set(data, '$.stop_reason', 'novel') WHERE task_id = ?", damaged.id)
    if left_running:
        run_sql(home, "UPDATE tasks SET owner = 'dead', state = 'running' WHERE id = ?", damaged.id)

    sound, listed = (await service.list(Filter(), 10)).tasks
    assert (sound.description, listed.id, listed.ended) == ("Sound", damaged.id, True)
    assert "cannot be read" in listed.description
    with pytest.raises(StoreError, match="newer version"):
        await service.get(damaged.id)


async def test_an_unknown_kind_of_log_entry_is_an_error_with_a_remedy(service, home):
    task = await run(service, "Go")
    run_sql(home, "INSERT INTO log (task_id, kind, data) VALUES (?, 'novel', '{}')", task.id)
    with pytest.raises(StoreError, match=r"'novel' cannot be read.*Upgrade"):
        await service.transcript(task.id)


async def test_tasks_run_while_retention_waits_for_git(service, home, monkeypatch):
    old = await run(service, "Old")
    run_sql(home, "UPDATE tasks SET ended = ended - 91 * 86400")
    deleting = threading.Event()
    may_go_on = threading.Event()

    def slow_delete(self, task_id):
        deleting.set()
        return may_go_on.wait(PATIENCE)

    monkeypatch.setattr(Housekeeping, "delete", slow_delete)
    async with anyio.create_task_group() as group:
        group.start_soon(service.recovery.tidy)
        await anyio.to_thread.run_sync(deleting.wait, PATIENCE)
        try:
            assert (await run(service, "New")).state == "completed"
            with pytest.raises(RequestError, match="being deleted"):
                await run(service, "Go on", task_id=old.id)
        finally:
            may_go_on.set()
    assert [task.description for task in (await service.list(Filter(), 10)).tasks] == ["New"]
