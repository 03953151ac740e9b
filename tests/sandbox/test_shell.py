"""What a command can and cannot do under each sandbox that this machine has."""

import os
import shlex
import shutil
import socket
import sys
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from anyio.abc import SocketAttribute

from mcp_subagents.process.launcher import launch
from mcp_subagents.sandbox.base import NoShell
from mcp_subagents.sandbox.shell import open_shell, sandbox_status
from mcp_subagents.sandbox.temp_home import PrivateFolder, remove_abandoned
from mcp_subagents.settings.schema import Settings, ShellAccess
from mcp_subagents.workspace.workspace import Workspace
from tests.support.repos import git, write_files
from tests.support.sandboxes import eventually, in_place, path_for, use

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def sandbox():
    return "bubblewrap"


@pytest.fixture
def worktree(home, repo):
    top = home.state("worktrees") / "task"
    git(repo, "worktree", "add", "-q", "--detach", str(top))
    return Workspace(top, top, repo, repo, writable=True, git_dirs=(repo / ".git/worktrees/task", repo / ".git"))


@pytest.fixture
def sandbox_or_skip(sandbox):
    """A skip from inside a test's task group would break its event loop."""
    path_for(sandbox)


@pytest.fixture
async def start(sandbox, sandbox_or_skip, home, monkeypatch):
    async with AsyncExitStack() as stack:

        async def start(workspace, access=None, *, writable=True, **settings):
            shell = await open_shell(home, use(sandbox, monkeypatch, **settings), workspace, access, writable=writable)
            assert getattr(shell, "sandbox", shell) == sandbox
            stack.push_async_callback(shell.aclose)
            return shell

        yield start


async def output(shell, command, **options):
    done = await shell.run(command, timeout=120, max_chars=20_000, **options)
    assert done.exit_code == 0, done.output
    return done.output


async def passing(shell, *commands, **options):
    """Those of `commands` that succeed."""
    script = "\n".join(f"({command}) >/dev/null 2>&1 && echo {number}" for number, command in enumerate(commands))
    return [commands[int(number)] for number in (await output(shell, f"{script}\ntrue", **options)).split()]


def connect(port):
    return f": <> /dev/tcp/127.0.0.1/{port}"


@both
async def test_writes_reach_only_the_worktree_and_the_temporary_folder(start, worktree, repo, home, user_home):
    allowed = ["echo 1 > new.txt", "sed -i s/1/2/ src/app.py", "mv README.md src/", "mktemp", "echo 1 > /dev/null"]
    refused = [
        f"echo 1 > {repo}/README.md",
        f"truncate -s 0 {repo}/README.md",
        f"rm {repo}/src/app.py",
        f"touch {repo}/.git/hooks/pre-commit",
        f"touch {user_home}/.bashrc",
        f"touch {home.config_file}",
        "mkdir ../other-task",
        f"ln -s {repo}/README.md link && echo 1 > link",
        "git add -A",
    ]

    assert await passing(await start(worktree), *allowed, *refused) == allowed
    assert (worktree.boundary / "src/app.py").read_text() == "VALUE = 2\n"
    assert git(repo, "status", "--porcelain") == ""


@both
async def test_git_can_show_status_diff_and_log_in_a_worktree(start, worktree):
    shown = await output(await start(worktree), "echo more >> README.md && git status -s && git diff && git log")

    assert " M README.md" in shown and "+more" in shown and "Start" in shown


@both
async def test_credentials_and_our_state_are_hidden_but_skills_are_not(start, worktree, home, user_home):
    secret = [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".claude.json", ".codex/auth.json", ".npmrc"]
    secret += [".claude/settings.json", ".config/gh/hosts.yml", "subagents/config.toml", "subagents/worktrees/other/a"]
    plain = [".gitconfig", ".claude/skills/pdf/fill.py", "subagents/skills/lint/run.sh", ".config/ruff/ruff.toml"]
    write_files(user_home, dict.fromkeys(secret + plain, "# _authToken\n"))
    (worktree.boundary / ".mcp.json").symlink_to(user_home / ".ssh/id_ed25519")

    seen = await passing(await start(worktree), *(f"grep Token ~/{name}" for name in secret + plain))

    assert seen == [f"grep Token ~/{name}" for name in plain]


@both
async def test_the_temporary_folder_lasts_as_long_as_its_shell(start, worktree):
    shell = await start(worktree)

    folder = Path((await output(shell, 'cd "$TMPDIR"; mkdir a; echo kept > a/b; chmod 500 a; pwd')).strip())
    assert await output(shell, 'cat "$TMPDIR/a/b"') == "kept\n"
    await shell.aclose()

    assert not folder.parent.exists()


@pytest.mark.linux
def test_what_a_killed_server_left_in_the_temporary_folder_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    in_use = PrivateFolder()
    abandoned = tmp_path / f"{in_use.path.name}-old"
    write_files(abandoned, {"tmp/file": ""})
    for folder in (in_use.path, abandoned):
        os.utime(folder, (0, 0))

    remove_abandoned(str(tmp_path))

    assert os.listdir(tmp_path) == [in_use.path.name]
    in_use.remove()


@both
async def test_pytest_runs_with_temporary_files_processes_and_a_loopback_server(start, worktree, user_home):
    test = """
import multiprocessing, socket

def test_ordinary_things(tmp_path):
    (tmp_path / "file").write_text("x")
    with multiprocessing.Manager() as manager, multiprocessing.Lock():
        assert list(manager.list([1])) == [1]
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
"""
    write_files(worktree.boundary, {"test_it.py": test})
    write_files(user_home, {".ssh/id_ed25519": "secret"})
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q"

    assert "1 passed" in await output(await start(worktree), command)


@both
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_npm_test_runs_with_shared_dependencies(start, worktree, repo, user_home):
    write_files(repo, {"node_modules/answer/index.js": "module.exports = 42"})
    write_files(user_home, {".npmrc": "//registry.invalid/:_authToken=secret\n"})
    files = {
        "package.json": '{"scripts": {"test": "node check.js"}}',
        "check.js": "console.log('got', require('answer'))",
    }
    write_files(worktree.boundary, files)
    (worktree.boundary / "node_modules").symlink_to(repo / "node_modules")
    shell = await start(replace(worktree, shared=(repo / "node_modules",)))

    assert "got 42" in await output(shell, "npm test --no-update-notifier")
    assert await passing(shell, "echo > node_modules/answer/index.js") == []


@both
async def test_caches_move_to_the_private_folder_unless_the_user_opens_their_own(start, worktree, user_home):
    write_files(user_home, {".cache/ms-playwright/browser": "installed", ".npm/index": "", ".cargo/config.toml": ""})
    shell = await start(worktree, shell_writable=("~/.npm",))
    folders = ("XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "GOCACHE", "npm_config_cache")

    await output(shell, " && ".join(f'mkdir -p "${name}/made"' for name in folders))
    assert await output(shell, 'cat "$XDG_CACHE_HOME/ms-playwright/browser"; echo "$CARGO_HOME"') == "installed\n"
    await output(shell, 'touch "$CARGO_HOME/downloaded"', network=True)
    await output(shell, 'cat "$CARGO_HOME/downloaded" "$CARGO_HOME/config.toml"')

    assert list(user_home.rglob("made")) == [user_home / ".npm/made"]


@both
async def test_settings_and_definition_together_add_variables_and_folders(start, worktree, tmp_path, monkeypatch):
    for name in ("ONE", "TWO", "THREE", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, name.lower())
    access = ShellAccess(shell_env=("TWO", "OPENAI_API_KEY"), shell_writable=(str(tmp_path / "not/yet"),))
    shell = await start(replace(worktree, env={"FOUR": "four"}), access, shell_env=("ONE",))

    await output(shell, f"echo $ONE $TWO $THREE $FOUR $OPENAI_API_KEY > {tmp_path}/not/yet/file")

    assert (tmp_path / "not/yet/file").read_text() == "one two four\n"


@both
async def test_shell_writable_opens_neither_our_state_nor_where_a_repositorys_link_leads(start, worktree, home, repo):
    (worktree.boundary / "build").symlink_to(repo)
    shell = await start(worktree, shell_writable=("build", str(home.state_dir), str(home.state("worktrees"))))

    assert await passing(shell, "touch build/x", f"touch {home.config_file}", "mkdir ../other") == []


@both
async def test_a_policy_file_made_in_place_is_set_aside_and_fails_the_command(start, repo):
    shell = await start(in_place(repo))

    done = await shell.run(
        "echo {} > .mcp.json; mkdir .claude; echo {} > .claude/settings.json", timeout=60, max_chars=99
    )

    assert done.exit_code == 1 and "renamed to .mcp.json.refused" in done.output
    assert not (repo / ".mcp.json").exists() and not (repo / ".claude/settings.json").exists()
    assert (repo / ".mcp.json.refused").read_text() == "{}\n"


async def test_a_swapped_policy_link_is_set_aside_without_touching_its_target(start, repo, tmp_path):
    write_files(tmp_path, {"elsewhere/settings.json": "{}"})
    write_files(repo, {"team/settings.json": "{}"})
    (repo / ".claude").symlink_to("team")

    done = await (await start(in_place(repo))).run("ln -sfn ../elsewhere .claude", timeout=60, max_chars=99)

    assert done.exit_code == 1 and os.readlink(repo / ".claude") == "team"
    assert (tmp_path / "elsewhere/settings.json").exists()


async def test_a_policy_link_that_leads_nowhere_yet_is_set_aside_too(start, repo):
    done = await (await start(in_place(repo))).run("ln -s later.json .mcp.json", timeout=60, max_chars=99)

    assert done.exit_code == 1 and not (repo / ".mcp.json").is_symlink()


async def test_what_a_host_adds_to_its_folder_during_a_command_stays(start, repo):
    (repo / ".claude").mkdir()
    shell = await start(in_place(repo))

    async with anyio.create_task_group() as group:
        group.start_soon(output, shell, "touch started; until [ -e .claude/settings.local.json ]; do sleep 0.02; done")
        await anyio.to_thread.run_sync(eventually, (repo / "started").exists)
        write_files(repo, {".claude/settings.local.json": "{}"})

    assert os.listdir(repo / ".claude") == ["settings.local.json"]


async def test_git_metadata_policy_files_and_frozen_folders_cannot_be_changed_or_moved(start, repo):
    write_files(repo, {".subagents/config.toml": "", ".claude/settings.json": "{}", ".mcp.json": "{}", "lib/sub/a": ""})
    shell = await start(in_place(repo, frozen=(repo / "lib/sub",)))
    refused = [
        "touch .git/hooks/pre-commit",
        "mv .git moved",
        "echo x >> .subagents/config.toml",
        "sed -i s/a/b/ .mcp.json",
        "rm .claude/settings.json",
        "mv .claude moved",
        "touch .claude/settings.local.json",
        "touch lib/sub/b",
        "mv lib moved",
    ]

    assert await passing(shell, *refused, "touch lib/b") == ["touch lib/b"]


async def test_a_worktrees_git_pointer_and_the_modes_of_outside_files_are_fixed(start, worktree, repo):
    assert await passing(await start(worktree), "echo x > .git", "rm .git", f"chmod 777 {repo}/README.md") == []


async def test_only_writes_within_scopes_last_even_if_those_do_not_exist_yet(start, worktree):
    names = ("src", "docs/new", "unused/folder", "README.md", "notes.txt")
    shell = await start(replace(worktree, scopes=tuple(worktree.boundary / name for name in names)))

    await output(shell, "mkdir -p docs/new; touch src/a docs/new/a notes.txt a docs/a; echo new > README.md")

    written = sorted(path.relative_to(worktree.boundary).as_posix() for path in worktree.boundary.rglob("*"))
    assert written == [".git", "README.md", "docs", "docs/new", "docs/new/a", "notes.txt", "src", "src/a", "src/app.py"]
    assert (worktree.boundary / "README.md").read_text() == "new\n"


async def test_a_scope_that_has_become_a_link_grants_nothing(start, worktree, repo):
    shell = await start(replace(worktree, scopes=(worktree.boundary / "out",)))
    (worktree.boundary / "out").symlink_to(repo)

    assert await passing(shell, "touch out/a") == []


async def test_a_read_only_shell_writes_only_temporary_files(start, repo, tmp_path):
    shell = await start(in_place(repo, writable=False), writable=False, shell_writable=(str(tmp_path),))
    allowed = ["git log", "git status", "mktemp"]

    assert await passing(shell, *allowed, "touch ../a", "git tag a") == allowed
    assert (await shell.run("touch a; rm README.md", timeout=60, max_chars=1000)).exit_code == 1
    assert sorted(os.listdir(repo)) == [".git", "README.md", "src"]


async def test_tmp_is_private_but_programs_that_live_there_run(start, worktree, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as tools, tempfile.TemporaryDirectory(dir="/tmp") as other:
        write_files(Path(tools), {"bin/python": "#!/bin/sh\necho ran"})
        Path(tools, "bin/python").chmod(0o755)
        shell = await start(worktree)

        assert await output(shell, f"{tools}/bin/python; echo mine > {other}.log") == "ran\n"
        monkeypatch.setenv("PATH", f"{tools}/bin:{os.environ['PATH']}")
        assert await output(shell, f"python; cat {other}.log; test ! -e {other}") == "ran\nmine\n"
        assert not os.path.exists(f"{other}.log")


async def test_the_hosts_loopback_is_closed_until_the_network_is_opened(start, worktree):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = connect(server.getsockname()[1])
        shell = await start(worktree)

        assert await passing(shell, command) == []
        assert await passing(shell, command, network=True) == [command]
        assert await passing(await start(worktree, shell_network=True), command) == [command]


async def test_python_runs_an_edit_that_keeps_a_files_size_and_second(start, worktree):
    shell = await start(worktree)

    for value in "12":
        edit = f"echo 'print({value})' > module.py; touch -t 202601010000 module.py"
        assert await output(shell, f"{edit}; {PYTHON} -c 'import module'") == f"{value}\n"


async def test_a_proxy_is_named_only_to_commands_that_can_reach_it(start, worktree, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.invalid")
    shell = await start(worktree)

    assert await output(shell, "echo $http_proxy") == "\n"
    assert await output(shell, "echo $http_proxy", network=True) == "http://proxy.invalid\n"


async def test_shell_ports_reach_one_service_and_nothing_else(start, worktree):
    async def count_bytes(client):
        async with client:
            await client.send(str(sum([len(chunk) async for chunk in client])).encode())

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as database, anyio.create_task_group() as group:
        group.start_soon(database.serve, count_bytes)
        port = database.extra(SocketAttribute.local_port)
        client = f"""
import socket
for _ in range(3):
    with socket.create_connection(("localhost", {port})) as connection:
        connection.sendall(bytes(1_000_000))
        connection.shutdown(socket.SHUT_WR)
        print(connection.recv(99).decode())
"""
        shell = await start(worktree, shell_ports=(port,))
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert await output(shell, f"{PYTHON} -c {shlex.quote(client)}") == "1000000\n" * 3
            assert await passing(shell, connect(other.getsockname()[1])) == []
        group.cancel_scope.cancel()


async def test_a_unix_socket_outside_the_workspace_is_out_of_reach_even_with_the_network(start, worktree, user_home):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(user_home / "agent.sock"))
        agent.listen()
        client = f"import socket; socket.socket(socket.AF_UNIX).connect({agent.getsockname()!r})"
        command = f"{PYTHON} -c {shlex.quote(client)}"

        assert await passing(await start(worktree), command, network=True) == []
        assert await passing(await start(worktree, shell_writable=("~",)), command) == [command]


async def test_a_socket_that_closes_just_as_the_sandbox_starts_does_not_fail_the_command(
    start, worktree, user_home, monkeypatch
):
    shell = await start(worktree)

    def after_the_socket_is_gone(*args, **options):
        (user_home / "brief.sock").unlink(missing_ok=True)
        return launch(*args, **options)

    monkeypatch.setattr("mcp_subagents.sandbox.local.launch", after_the_socket_is_gone)
    with socket.socket(socket.AF_UNIX) as brief:
        brief.bind(str(user_home / "brief.sock"))

        assert await output(shell, "echo ran >> log; cat log") == "ran\n"


async def test_a_command_that_cannot_start_says_why(start, worktree):
    shell = await start(worktree)

    for command in ("echo \0", "echo " + "x" * 200_000, "echo \ud800"):
        done = await shell.run(command, timeout=60, max_chars=1000)
        assert done.exit_code == 126 and "could not be started" in done.output


@pytest.mark.parametrize("sandbox", ["landlock", "off"])
async def test_without_a_full_sandbox_read_only_and_scoped_tasks_get_no_shell(sandbox, home, repo, monkeypatch):
    settings = use(sandbox, monkeypatch)

    reader = await open_shell(home, settings, in_place(repo), None, writable=False)
    scoped = await open_shell(home, settings, in_place(repo, scopes=(repo / "src",)), None, writable=True)

    assert "from writing" in reader.reason and "write scopes" in scoped.reason


async def test_landlock_never_satisfies_required(home, repo, monkeypatch):
    name, sentence = await sandbox_status(use("landlock", monkeypatch))
    refused = await open_shell(home, Settings(sandbox="required"), in_place(repo), None, writable=True)

    assert name == "landlock" and "network" in sentence
    assert isinstance(refused, NoShell) and "Install bubblewrap" in refused.remedy


@pytest.mark.linux
@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "setting up uid map"),
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "namespace could not be entered"),
    ],
    ids=["blocked", "confines-nothing"],
)
async def test_a_bubblewrap_that_fails_the_probe_is_not_used(script, fault, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{path_for('landlock')}")

    name, sentence = await sandbox_status(Settings())

    assert name == "landlock" and fault in sentence
