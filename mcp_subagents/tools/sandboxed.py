"""What language servers and sandboxed MCP servers need of the task's shell, in which they run."""

from mcp_subagents.sandbox.base import NoShell, Shell


def shell_for_servers(shell: Shell | NoShell, *, has_free_bash: bool) -> Shell | NoShell:
    """Such a server may run the project's code. Without a full sandbox, that needs the right to any command."""
    if isinstance(shell, Shell) and shell.sandbox in ("off", "landlock") and not has_free_bash:
        return NoShell(
            "Without a full sandbox it could do more than this agent's own commands may.",
            "Grant Bash without rules, or see `mcp-subagents doctor` for how to get a sandbox.",
        )
    return shell
