import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from click.shell_completion import BashComplete

import mcp_subagents
from mcp_subagents.cli import program
from tests.support.host import define


def offered(*words):
    completer = BashComplete(program, {}, "mcp-subagents", "_MCP_SUBAGENTS_COMPLETE")
    return [item.value for item in completer.get_completions(list(words[:-1]), words[-1])]


@pytest.mark.linux
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_with_the_printed_script():
    script = """
        eval "$(mcp-subagents completion bash)"
        COMP_WORDS=(mcp-subagents unin) COMP_CWORD=1
        _mcp_subagents_completion mcp-subagents
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert subprocess.check_output(["bash", "-c", script], env={**os.environ, "PATH": path}) == b"uninstall\n"


def test_agent_names_are_completed(home, repo, monkeypatch):
    monkeypatch.chdir(repo)
    define(home.agents_dir, "expander")
    assert sorted(offered("run", "exp")) == ["expander", "explore"]
    assert offered("run", "general", "Fix it", "--review", "code-") == ["code-review"]


def test_task_ids_are_completed(home, repo, model):
    async def run():
        async with mcp_subagents.Subagents(project=repo) as agents:
            return await agents.run("explore", "Look.")

    task = anyio.run(run)
    assert offered("tasks", "show", task.id[:2]) == [task.id]
    assert offered("tasks", "show", "no-such") == []


def test_broken_settings_complete_nothing(home, repo, monkeypatch):
    monkeypatch.chdir(repo)
    (home.config_dir / "config.toml").write_text("model = ")
    assert offered("run", "exp") == []
