"""`shell_hosts`, against servers on this machine's loopback."""

import shlex
import shutil
import socket
import threading
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
from pydantic import ValidationError

from mcp_subagents.sandbox.base import ShellCallbacks
from mcp_subagents.sandbox.network import RunNetwork
from mcp_subagents.sandbox.plan import Network
from mcp_subagents.sandbox.shell import open_shell
from mcp_subagents.settings.host_patterns import HostPattern
from mcp_subagents.settings.narrowing import only_narrows
from mcp_subagents.settings.schema import Settings
from tests.support.sandboxes import has_bubblewrap, in_place, use

pytestmark = pytest.mark.anyio
sandboxed = pytest.mark.skipif(not (has_bubblewrap() and shutil.which("curl")), reason="needs bubblewrap and curl")


class Echo(BaseHTTPRequestHandler):
    """An origin server. As a proxy, it answers every request itself."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.logins.append(self.headers.get("Proxy-Authorization"))
        text = f"{self.command} {self.path} {self.headers['Host']} {len(body)}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.logins.append(self.headers.get("Proxy-Authorization"))
        self.send_response(200)
        self.end_headers()
        self.handle_one_request()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Every name under .test leads to it, and no other name leads anywhere."""
    resolve = socket.getaddrinfo

    def getaddrinfo(host, *rest):
        name = host.decode() if isinstance(host, bytes) else host
        assert name.endswith(".test") or name == "127.0.0.1"
        return resolve("127.0.0.1", *rest)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.logins = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@dataclass
class Person:
    refusal: str | None = "They said no."
    seconds: float = 0
    asked: list = field(default_factory=list)
    denials: list = field(default_factory=list)
    warnings: list = field(default_factory=list)

    async def approve(self, request):
        self.asked.append(request.partition("\n")[0])
        await anyio.sleep(self.seconds)
        return self.refusal

    def callbacks(self):
        return ShellCallbacks(self.approve, lambda host, denial: self.denials.append(host), self.warnings.append)


@pytest.fixture
def person():
    return Person()


@pytest.fixture
async def start(home, repo, monkeypatch, person):
    async with AsyncExitStack() as stack:

        async def start(*hosts, sandbox="bubblewrap"):
            settings = use(sandbox, monkeypatch, shell_hosts=hosts)
            shell = await open_shell(home, settings, in_place(repo), None, writable=True, callbacks=person.callbacks())
            return await stack.enter_async_context(aclosing(shell))

        yield start


async def curl(shell, *calls, timeout=60):
    command = "; ".join(f"curl -sS {call}" for call in calls)
    return (await shell.run(command, timeout=timeout, max_chars=5000)).output.splitlines()


@sandboxed
async def test_a_listed_host_is_reached_plainly_and_through_a_tunnel(start, server, person):
    host = f"packages.test:{server.server_port}"
    shell = await start(host)
    await shell.run("head -c 300000 /dev/zero > body", timeout=60, max_chars=100)

    lines = await curl(shell, f"'{host}/a?b'", f"-p {host}/tunnel", f"--data-binary @body -H 'Host: other.test' {host}")

    assert lines == [f"GET /a?b {host} 0", f"GET /tunnel {host} 0", f"POST / {host} 300000"]
    assert person.asked == person.denials == []


@sandboxed
async def test_another_host_or_port_is_asked_about_once_then_refused_and_named(start, server, person):
    host = f"other.test:{server.server_port}"
    shell = await start("other.test", f"packages.test:{server.server_port}")

    lines = await curl(shell, host, f"-p {host}", f"--noproxy '*' 127.0.0.1:{server.server_port}")

    assert server.logins == []
    assert lines[-1] == f"[Sandbox: {host} is not in `shell_hosts`. They said no.]"
    assert (person.asked, person.denials) == ([f"Network: {host}"], [host])


@sandboxed
async def test_an_approved_host_stays_open_and_the_wait_costs_the_command_no_time(start, server, person):
    host = f"127.0.0.1:{server.server_port}"
    shell = await start("packages.test")
    person.refusal = None
    person.seconds = 2.5

    first = await curl(shell, f"--noproxy '' {host}", timeout=2)

    assert first[0] == f"GET / {host} 0" and "A person opened" in first[1]
    assert await curl(shell, f"--noproxy '' {host}") == [f"GET / {host} 0"]
    assert len(person.asked) == 1


@sandboxed
async def test_a_listed_registry_on_localhost_is_reached(start, server):
    host = f"localhost:{server.server_port}"

    assert await curl(await start(host), host) == [f"GET / {host} 0"]


@sandboxed
async def test_nobody_is_asked_for_a_background_command(start, server, person):
    shell = await start("packages.test")

    background = shell.start_background(f"curl -s other.test:{server.server_port}")
    await background.ended.wait()

    assert "background" in background.exit.notes[0] and person.asked == [] and len(person.denials) == 1


@sandboxed
async def test_a_wildcard_does_not_lead_to_this_machine(start, server, person):
    shell = await start(f"*.packages.test:{server.server_port}")

    lines = await curl(shell, f"files.packages.test:{server.server_port}")

    assert "local address 127.0.0.1" in lines[-1] and server.logins == [] and len(person.denials) == 1


@sandboxed
async def test_the_users_own_proxy_is_used_and_its_login_stays_outside(start, server, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{server.server_port}")
    shell = await start("*.packages.test")

    lines = await curl(shell, "a.packages.test/x", "-p b.packages.test/y", "c.test; env | grep -c p%40ss")

    assert lines[:2] == ["GET http://a.packages.test/x a.packages.test 0", "GET /y b.packages.test 0"]
    assert lines[3] == "0"
    assert server.logins == ["Basic bWU6cEBzcw==", "Basic bWU6cEBzcw==", None]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_on_a_shared_loopback_as_under_seatbelt_the_proxy_needs_its_password(server, person):
    host = f"packages.test:{server.server_port}"
    async with aclosing(RunNetwork(Network(hosts=[host]), person.callbacks())) as network:
        await network.open(None)
        [port] = (await network.for_next_command([])).ports
        command = (
            f"curl -s -x 127.0.0.1:{port} {host}; curl -s -x {shlex.quote(network.variables['HTTP_PROXY'])} {host}"
        )

        done = await anyio.run_process(command)

    assert done.stdout.decode().splitlines() == ["Use the address in $HTTPS_PROXY.", f"GET / {host} 0"]


async def test_a_sandbox_that_cannot_enforce_the_list_says_so(start, person):
    await start("packages.test", sandbox="off")

    assert person.warnings == ['`shell_hosts` was not enforced: sandbox = "off" leaves the whole network open.']


@pytest.mark.parametrize(
    ("entry", "target", "is_covered"),
    [
        ("Example.org.", "example.org:443", True),
        ("example.org", "example.org:22", False),
        ("example.org:22", "example.org:443", False),
        ("example.org", "a.example.org:443", False),
        ("*.example.org", "a.b.example.org:80", True),
        ("*.example.org", "example.org:80", False),
        ("*.example.org", "badexample.org:80", False),
        ("[::1]:8080", "[::1]:8080", True),
    ],
)
def test_what_an_entry_covers(entry, target, is_covered):
    assert HostPattern.parse(entry).covers(HostPattern.parse(target)) == is_covered


@pytest.mark.parametrize("entry", ["*", "", "https://example.org/simple", "a.*.org", "example.org:0", "a b"])
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(ValidationError, match="is no host"):
        Settings(shell_hosts=[entry])


def test_a_project_needs_trust_only_to_open_more_hosts():
    assert only_narrows("shell_hosts", ("a.example.org", "*.b.example.org:443"), ("*.example.org",))
    assert not only_narrows("shell_hosts", ("*.example.org",), ("a.example.org",))
