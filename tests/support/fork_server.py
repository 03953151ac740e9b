"""Starts the program by forking a process that has imported the MCP SDK, which takes most of a server's start.

Nothing of this project is imported before the fork, and the program gets its own streams, folder and environment.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache

_MAX_REQUEST_BYTES = 1 << 17


class Forked:
    """The part of `subprocess.Popen` that tests use, for `python -m MODULE ARGUMENTS` with pipes."""

    def __init__(self, argv, *, cwd, env, stderr, **_pipes):
        self.args = argv
        self.returncode = None
        its_stdin, stdin = os.pipe()
        stdout, its_stdout = os.pipe()
        self._status, its_status = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = json.dumps({"argv": argv[2:], "cwd": str(cwd), "env": env}, default=str).encode()
        with its_status:
            socket.send_fds(_connection(), [request], [its_stdin, its_stdout, stderr.fileno(), its_status.fileno()])
        os.close(its_stdin)
        os.close(its_stdout)
        self.stdin = open(stdin, "wb")  # noqa: SIM115
        self.stdout = open(stdout, "rb")  # noqa: SIM115
        self.pid = int(self._status.recv(20))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._status], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._status:
                self.returncode = int(self._status.recv(20))
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _connection():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
        server = subprocess.Popen(argv, pass_fds=[theirs.fileno()], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    atexit.register(ours.close)
    return ours


def _serve(connection):
    gc.disable()
    import mcp  # noqa: F401

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(connection, _MAX_REQUEST_BYTES, 4)
        if not request:
            return
        if not os.fork():
            connection.close()
            _run_and_report(json.loads(request), *descriptors)
            return
        for descriptor in descriptors:
            os.close(descriptor)


def _run_and_report(request, stdin, stdout, stderr, status):
    """Forks again, as only a parent can learn an exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    for number, descriptor in enumerate((stdin, stdout, stderr)):
        if not pid:
            os.dup2(descriptor, number)
        os.close(descriptor)
    if pid:
        os.write(status, b"%d" % pid)
        os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(status)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    gc.freeze()
    gc.enable()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
