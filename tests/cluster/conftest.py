"""A node in the test's own process. It gets the same bytes that Ray would carry."""

from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace

import anyio
import pytest

from mcp_subagents.cluster import messages
from mcp_subagents.cluster.link import Link, NodeLost
from mcp_subagents.cluster.node import Node
from mcp_subagents.cluster.remote import RemoteWorktree, Reporter
from mcp_subagents.cluster.shell import open_cluster_shell
from mcp_subagents.permissions.policy import Policy
from mcp_subagents.sandbox.base import NoShell, ShellCallbacks
from mcp_subagents.sandbox.shell import combined_access
from mcp_subagents.settings.home import Home
from mcp_subagents.workspace.record import Records
from tests.support.sandboxes import path_for
from tests.support.worktrees import Job


class Nodes:
    """Each reservation is a new node, and all of them share one cache."""

    def __init__(self, folder):
        self.home = Home(folder, folder)
        self.count = 0
        self.traffic = []
        self.alter = lambda reply: reply
        self._dead = set()

    @asynccontextmanager
    async def reserve(self):
        self.count += 1
        number = self.count
        node = Node(self.home)

        async def exchange(data):
            if number in self._dead:
                raise NodeLost("It died.")
            reply = messages.encode(self.alter(messages.decode(await node.handle(data))))
            if number in self._dead:
                raise NodeLost("It died.")
            self.traffic += [data, reply]
            return reply

        try:
            yield Link(str(number), f"node{number}", exchange)
        finally:
            if number in self._dead:
                await node.handle(messages.encode(messages.Close()))

    def kill(self):
        self._dead.add(self.count)

    @property
    def mirror(self):
        (folder,) = self.home.state_dir.glob("mirrors/*/files")
        return folder

    def contents_sent(self):
        sent = map(messages.decode, self.traffic[::2])
        return [piece for message in sent if isinstance(message, messages.Pieces) for piece in message.pieces]


class RemoteJob(Job):
    """A `Job` whose commands run on a node."""

    async def place(self, nodes, stack, **callbacks):
        await anyio.to_thread.run_sync(self.open)
        self.workspaces.after_setup(self.id)
        self.warnings = []
        self.placed = []
        self._stack = stack
        self._callbacks = ShellCallbacks(warn=self.warnings.append, **callbacks)
        self.remote = RemoteWorktree(
            nodes.reserve,
            self.workspace,
            records=Records(self.home),
            task_id=self.id,
            settings=self.settings,
            policy=Policy(self.settings),
            reporter=Reporter(self.placed.append, self.warnings.append),
        )
        stack.push_async_callback(self.remote.aclose)
        self.commands = await self.open_shell()
        return self

    async def open_shell(self, **changes):
        shell = await open_cluster_shell(
            self.remote,
            replace(self.workspace, **changes),
            combined_access(self.settings, None),
            policy=Policy(self.settings),
            callbacks=self._callbacks,
            waiting=nullcontext,
        )
        if not isinstance(shell, NoShell):
            self._stack.push_async_callback(shell.aclose)
        return shell

    async def bash(self, command, timeout=60, **options):
        return await self.commands.run(command, timeout=timeout, max_chars=5000, **options)


@pytest.fixture
def nodes(tmp_path):
    return Nodes(tmp_path.resolve() / "node")


@pytest.fixture
async def start(home, repo, nodes):
    """Starts a task in `repo`. Unless it asks for a sandbox it has none, as if the node's had failed."""
    async with AsyncExitStack() as stack:

        async def start(task_id="t1", *, sandbox="off", callbacks=None, **settings):
            if sandbox != "off":
                path_for("bubblewrap")
            job = RemoteJob(home, repo, task_id, sandbox=sandbox, cluster={"address": "head:6379"}, **settings)
            return await job.place(nodes, stack, **callbacks or {})

        yield start
