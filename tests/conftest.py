import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from mcp_subagents.settings.home import find_home
from tests.support.apis import StrictApi
from tests.support.fork_server import Forked
from tests.support.host import PROGRAM, Host
from tests.support.model import Model
from tests.support.repos import make_repo

pytest.register_assert_rewrite("tests.engines.contract")

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# A script's background job starts with SIGINT ignored, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Everything else is dropped, so no test can reach a key, a base URL or a proxy of the person who runs it.
KEPT = {"PATH", "LANG", "LC_ALL", "TMPDIR", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP", "TMP", "PYTEST_CURRENT_TEST"}


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, as tests spend part of their time waiting for a server."""
    return min((os.cpu_count() or 1) + 1, 8)


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs a POSIX system")
    if item.get_closest_marker("symlinks") and not can_make_symlinks():
        pytest.skip("needs the right to make symbolic links")


@cache
def can_make_symlinks():
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "link")
        try:
            link.symlink_to("target")
        except OSError:
            return False
        return link.is_symlink()


@pytest.fixture(autouse=True)
def user_home(monkeypatch):
    """A temporary home folder and a bare environment."""
    with tempfile.TemporaryDirectory(prefix="home-", ignore_cleanup_errors=sys.platform == "win32") as name:
        folder = Path(name).resolve()
        for variable in list(os.environ):
            if variable not in KEPT and not variable.startswith("SUBAGENTS_TEST_"):
                monkeypatch.delenv(variable)
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("USERPROFILE", str(folder))
        monkeypatch.setenv("MCP_SUBAGENTS_HOME", str(folder / "subagents"))
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        # With no model set, the server would look for one on the usual local ports.
        monkeypatch.setenv("MCP_SUBAGENTS_DETECT_LOCAL_MODELS", "false")
        yield folder


@pytest.fixture
def home(user_home):
    found = find_home()
    found.config_dir.mkdir(exist_ok=True)
    return found


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path.resolve() / "project", {"README.md": "# Project\n", "src/app.py": "VALUE = 1\n"})


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def model(monkeypatch):
    """A scripted model, which every server and command of the test uses."""
    with Model() as scripted:
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        monkeypatch.setenv("MCP_SUBAGENTS_MODEL", "openai/scripted")
        yield scripted


@pytest.fixture
def serve(repo, home):
    """Starts servers in `repo`. Keyword arguments that Host does not take are settings.

    On Linux they come from the fork server, unless they are wrapped or `forked` is false.
    """
    with ExitStack() as stack:

        def start(
            *flags,
            cwd=repo,
            env=None,
            wrap=list,
            forked=True,
            modern=False,
            elicit=None,
            roots=None,
            extensions=None,
            **settings,
        ):
            if sys.platform == "win32":
                # Windows has no sandbox, and without this no agent would get a shell there.
                settings.setdefault("sandbox", "off")
            variables = {f"MCP_SUBAGENTS_{name.upper()}": str(value) for name, value in settings.items()}
            argv = wrap([*PROGRAM, "serve", *map(str, flags)])
            abilities = {"modern": modern, "elicit": elicit, "roots": roots, "extensions": extensions}
            launch = Forked if forked and sys.platform == "linux" and wrap is list else subprocess.Popen
            host = Host(argv, cwd=cwd, env={**variables, **(env or {})}, launch=launch, **abilities)
            stack.callback(host.close)
            return host.connect()

        yield start


@pytest.fixture
def start_api():
    """Starts a `StrictApi` that lasts until the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(StrictApi(*arguments, **options))
