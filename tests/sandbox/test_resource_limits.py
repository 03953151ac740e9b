"""Memory, processes and disk. Every limit here is small, and every command ends by itself."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack, aclosing

import pytest

from mcp_subagents.sandbox.base import ShellCallbacks
from mcp_subagents.sandbox.shell import open_shell
from mcp_subagents.settings.narrowing import only_narrows
from tests.support import shell_runner
from tests.support.sandboxes import has_bubblewrap, in_place, path_for, use

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])


def holding(megabytes, then="time.sleep(30)"):
    program = f"import os, time; held = b'x' * ({megabytes} << 20); {then}"
    return f"{shlex.quote(sys.executable)} -S -c {shlex.quote(program)}"


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def sandbox_or_skip(sandbox):
    path_for(sandbox)


@pytest.fixture
async def start(sandbox, sandbox_or_skip, home, tmp_path, monkeypatch, warnings):
    async with AsyncExitStack() as stack:

        async def start(**limits):
            settings = use(sandbox, monkeypatch, **limits)
            callbacks = ShellCallbacks(warn=warnings.append)
            shell = await open_shell(
                home, settings, in_place(tmp_path.resolve()), None, writable=True, callbacks=callbacks
            )
            return await stack.enter_async_context(aclosing(shell))

        yield start


async def run(shell, command):
    return await shell.run(command, timeout=60, max_chars=2000)


@both
async def test_memory_counts_all_of_a_tasks_commands_and_the_largest_is_stopped(start, warnings):
    shell = await start(shell_memory_mb=100)
    smaller = shell.start_background(holding(35))

    done = await run(shell, holding(70))

    assert (done.exit_code, done.timed_out, smaller.exit) == (None, False, None)
    assert "more than 100 MB of memory (`shell_memory_mb`)" in done.output
    assert [f"[{warning}]" for warning in warnings] == [done.output]


@pytest.mark.parametrize("sandbox", ["bubblewrap"])
async def test_memory_that_forked_workers_share_counts_once(start):
    shell = await start(shell_memory_mb=100)

    assert (await run(shell, holding(50, then="os.fork(); os.fork(); time.sleep(0.8)"))).exit_code == 0


@both
async def test_too_many_processes_stop_the_command_and_the_next_one_runs(start):
    shell = await start(shell_processes=10)

    done = await run(shell, "for n in $(seq 15); do sleep 30 & done; wait")

    assert done.exit_code is None and "more than 10 processes (`shell_processes`)" in done.output
    assert (await run(shell, "sleep 0.3 & sleep 0.3 & wait")).exit_code == 0


@pytest.mark.parametrize("sandbox", ["bubblewrap"])
@pytest.mark.parametrize("command", ["node -e 'setTimeout(() => {}, 600)'", "java -version", "go version"])
async def test_runtimes_that_reserve_address_space_and_start_threads_still_run(start, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("needs that program")
    shell = await start(shell_memory_mb=200, shell_processes=8)

    assert (await run(shell, command)).exit_code == 0


@pytest.mark.skipif(not has_bubblewrap(), reason="needs bubblewrap to make a small disk")
@pytest.mark.parametrize(
    ("sandbox", "command", "file"),
    [
        ("bubblewrap", "yes > run.log", "run.log"),
        ("landlock", "yes > run.log", "run.log"),
        ("bubblewrap", "yes > run.log; true", "run.log"),
        (
            "bubblewrap",
            "head -c 17500K /dev/zero > big; for n in {1..25}; do head -c 100K big > $n; sleep .1; done",
            "big",
        ),
    ],
    ids=["at once", "at once under landlock", "in a script that goes on", "file by file"],
)
def test_a_command_is_stopped_before_it_fills_the_disk(sandbox, command, file, tmp_path):
    small_disk = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--size", str(20 << 20), "--tmpfs", tmp_path]
    server = shlex.join([sys.executable, shell_runner.__file__, "auto", command])
    argv = [*small_disk, "--chdir", tmp_path, "sh", "-c", f"{server}; stat -f -c %a ."]

    printed = subprocess.check_output(argv, env={**os.environ, "PATH": path_for(sandbox)}, text=True)

    reply, free_blocks = printed.splitlines()
    done = json.loads(reply)
    assert done["sandbox"] == sandbox
    assert done["exit_code"] != 0 or command.endswith("; true")
    assert f"(`shell_disk_reserve_mb`). The largest file that it wrote is {file}.]" in done["output"]
    assert int(free_blocks) > 0


def test_a_project_needs_trust_only_to_loosen_a_limit():
    assert only_narrows("shell_memory_mb", 64, None) and not only_narrows("shell_memory_mb", 10**9, None)
    assert only_narrows("shell_processes", 10, 1024) and not only_narrows("shell_processes", 2000, 1024)
    assert only_narrows("shell_disk_reserve_mb", 2000, 1024) and not only_narrows("shell_disk_reserve_mb", 0, 1024)
