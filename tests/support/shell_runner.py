"""Stands in for the server, where a test needs a process of its own: shell_runner.py SANDBOX_SETTING COMMAND"""

import json
import os
import re
import sys
from dataclasses import asdict
from pathlib import Path

import anyio

from mcp_subagents.sandbox.base import NoShell
from mcp_subagents.sandbox.shell import open_shell, sandbox_status
from mcp_subagents.settings.home import find_home
from mcp_subagents.settings.schema import Settings
from mcp_subagents.workspace.workspace import Workspace


def peak_kib():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


async def main():
    settings, here = Settings(sandbox=sys.argv[1]), Path.cwd()
    shell = await open_shell(find_home(), settings, Workspace(here, here, here, here, True), None, writable=True)
    if isinstance(shell, NoShell):
        return asdict(shell) | {"status": await sandbox_status(settings)}
    before = peak_kib()
    done = await shell.run(sys.argv[2].replace("SERVER", str(os.getpid())), timeout=600, max_chars=30_000)
    await shell.aclose()
    return asdict(done) | {
        "whole": "",
        "sandbox": shell.sandbox,
        "grown_kib": peak_kib() - before,
        "key": os.environ.get("OPENAI_API_KEY"),
    }


if __name__ == "__main__":
    print(json.dumps(anyio.run(main)))
