"""Real hosts contact their makers, so each test here is handed to a second pytest that has only loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.real_hosts import Programs

INSIDE = "SUBAGENTS_TEST_INSIDE_NAMESPACE"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if os.environ.get(INSIDE):
        return None
    # A short path, as Chromium makes a socket in it.
    scratch = pyfuncitem.funcargs["user_home"]
    cache = pyfuncitem.funcargs["programs"].folder / "uv-cache"
    namespace = ["bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    namespace += ["--proc", "/proc", "--tmpfs", "/run", "--bind", scratch, scratch, "--bind-try", cache, cache]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("bubblewrap cannot make a network namespace here")
    done = subprocess.run(
        [
            *namespace,
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-m",
            "hosts",
            "-p",
            "no:cacheprovider",
            pyfuncitem.nodeid,
        ],
        cwd=pyfuncitem.config.rootpath,
        env={**os.environ, INSIDE: "1", "TMPDIR": str(scratch), "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch)},
        capture_output=True,
        text=True,
    )
    if done.returncode or "1 passed" not in done.stdout:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return True


@pytest.fixture(autouse=True)
def programs(tmp_path, user_home):
    folder = os.environ.get("SUBAGENTS_TEST_HOSTS")
    if not folder:
        pytest.skip("set SUBAGENTS_TEST_HOSTS to a folder filled by scripts/install_test_hosts.sh")
    if not shutil.which("bwrap"):
        pytest.skip("the loopback-only namespace needs Linux and bubblewrap")
    if os.environ.get(INSIDE):
        assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "this namespace has a route out"
    return Programs(Path(folder).resolve(), user_home)
