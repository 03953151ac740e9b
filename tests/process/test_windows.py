"""Job Objects and the shell on Windows. The commands suit both Git Bash and PowerShell."""

import sys
from contextlib import aclosing, asynccontextmanager

import anyio
import psutil
import pytest

from mcp_subagents.process.environment import child_environment
from mcp_subagents.process.launcher import Finished, run_process
from mcp_subagents.sandbox.base import NoShell
from mcp_subagents.sandbox.shell import open_shell
from mcp_subagents.settings.schema import Settings
from tests.support.model import bash, call, write
from tests.support.repos import write_files
from tests.support.sandboxes import eventually, in_place

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")]

# Leaves a detached process behind, whose id it writes to the file that it is given, and then waits as it is told.
SPAWN = """
import pathlib, subprocess, sys, time
sleeper = [sys.executable, "-Sc", "import time; time.sleep(300)"]
child = subprocess.Popen(sleeper, creationflags=subprocess.DETACHED_PROCESS)
pathlib.Path(sys.argv[1]).write_text(str(child.pid))
time.sleep(int(sys.argv[2]))
"""


@asynccontextmanager
async def shell_in(folder, home, **settings):
    shell = await open_shell(home, Settings(sandbox="off", **settings), in_place(folder), None, writable=True)
    async with aclosing(shell):
        yield shell


async def run(folder, *argv, **options):
    return await run_process(argv, cwd=folder, env=child_environment(), timeout=120, max_chars=1000, **options)


def has_an_id(file):
    return file.exists() and file.read_text() != ""


def has_ended(file):
    return not psutil.pid_exists(int(file.read_text()))


async def test_input_output_errors_and_exit_code_are_carried(tmp_path):
    program = "import sys; print(input(), end=''); sys.stderr.write('problem'); sys.exit(3)"
    done = await run(tmp_path, sys.executable, "-Sc", program, stdin="héllo 語".encode(), merge_errors=False)
    assert done == Finished(3, "héllo 語", "problem", timed_out=False, cut=False)


async def test_a_batch_file_is_found_by_its_bare_name_as_npx_is(tmp_path, monkeypatch):
    write_files(tmp_path, {"my tools/greet.cmd": "@echo hello %1\r\n"})
    monkeypatch.setenv("PATH", str(tmp_path / "my tools"), prepend=";")
    assert (await run(tmp_path, "greet", "you")).output.strip() == "hello you"


async def test_what_a_program_leaves_running_ends_with_it(tmp_path):
    done = await run(tmp_path, sys.executable, "-Sc", SPAWN, "id", "0")
    assert done.exit_code == 0
    eventually(lambda: has_ended(tmp_path / "id"))


async def test_without_consent_there_is_no_shell(tmp_path, home):
    shell = await open_shell(home, Settings(), in_place(tmp_path), None, writable=True)
    assert isinstance(shell, NoShell) and 'sandbox = "off"' in shell.remedy


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        ("echo 'é 語 \"quoted\" back\\slash\\'\necho second", 0, 'é 語 "quoted" back\\slash\\\nsecond'),
        ("python -Sc \"print('é'); raise SystemExit(7)\"", 7, "é"),
        ("exit 3", 3, ""),
    ],
)
async def test_a_command_keeps_its_text_and_its_exit_code(tmp_path, home, command, code, output):
    async with shell_in(tmp_path, home) as shell:
        done = await shell.run(command, timeout=120, max_chars=1000)
    assert (done.exit_code, done.output.strip()) == (code, output)


async def test_a_command_that_does_not_exist_fails(tmp_path, home):
    async with shell_in(tmp_path, home) as shell:
        done = await shell.run("no-such-program", timeout=120, max_chars=1000)
    assert done.exit_code and "no-such-program" in done.output


async def test_stopping_a_background_command_ends_all_that_it_started(tmp_path, home):
    write_files(tmp_path, {"spawn.py": SPAWN})
    async with shell_in(tmp_path, home) as shell:
        running = shell.start_background("python -S spawn.py id 300")
        await anyio.to_thread.run_sync(eventually, lambda: has_an_id(tmp_path / "id"), 120)
        assert not has_ended(tmp_path / "id")
        await running.stop()
    assert running.exit.code is None
    eventually(lambda: has_ended(tmp_path / "id"))


async def test_a_command_is_stopped_at_the_limit_on_memory(tmp_path, home):
    write_files(tmp_path, {"grow.py": "import time\nheld = b'x' * (400 << 20)\ntime.sleep(60)"})
    async with shell_in(tmp_path, home, shell_memory_mb=300) as shell:
        done = await shell.run("python -S grow.py", timeout=120, max_chars=1000)
    assert done.exit_code is None and "shell_memory_mb" in done.output


def test_commands_end_when_the_server_is_killed(serve, model, repo, tmp_path):
    write_files(repo, {"spawn.py": SPAWN})
    id_file = tmp_path / "id"
    model.says(bash(f"python -S spawn.py '{id_file}' 300"), "Done.")
    host = serve()
    host.start("general", prompt="Go")
    eventually(lambda: has_an_id(id_file), 120)

    for process in psutil.Process(host.process.pid).children():
        if "mcp_subagents" in process.cmdline():  # In a virtual environment, python.exe only starts the real one.
            process.kill()
    host.kill()

    eventually(lambda: has_ended(id_file))


def test_a_writer_edits_runs_a_command_is_verified_and_applied(serve, model, repo):
    write_files(repo, {"crlf.txt": "one\r\ntwo\r\n"})
    edit = call("Edit", file_path=str(repo / "crlf.txt").upper(), old_string="two", new_string="2")
    model.says(edit, write("docs\\new.md"), bash("python -Sc \"open('made.txt', 'w').close()\""), "Done.")
    host = serve()

    reply = host.until(host.start("general", prompt="Go", verify="python -Sc \"open('made.txt')\""), "completed")

    assert reply.files == {"crlf.txt": "modified", "docs/new.md": "added", "made.txt": "added"}
    assert not host.call("TaskApply", task_id=reply.id).is_error
    assert (repo / "crlf.txt").read_bytes() == b"one\r\n2\r\n"
