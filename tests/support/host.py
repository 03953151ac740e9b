"""A host that drives the real server over stdio. It speaks raw JSON-RPC, so tests see exactly what is on the wire."""

import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import xml.etree.ElementTree as ET
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

PATIENCE = 90
PROGRAM = [sys.executable, "-m", "mcp_subagents"]
LIVE = ("queued", "running", "waiting")


class Reply:
    def __init__(self, result):
        (block,) = result["content"]
        assert "structuredContent" not in result
        self.raw = block["text"]
        self.is_error = result.get("isError", False)
        self.xml = ET.fromstring(self.raw)
        self.id = self.xml.get("id")
        self.state = self.xml.get("state")
        self.ending = (self.state, self.xml.get("stop_reason"))
        self.code = self.xml.get("code")
        self.report = self.xml.findtext("task_result")
        self.evidence = self.xml.find("task_evidence")

    def all(self, tag):
        return list(self.xml.iter(tag))

    def one(self, tag):
        found = self.all(tag)
        assert len(found) == 1, self.raw
        return found[0]

    @property
    def files(self):
        return {file.get("path"): file.get("change") for file in self.all("file")}

    @property
    def warnings(self):
        return "\n".join(warning.text for warning in self.all("warning"))

    def __repr__(self):
        return self.raw


class Host:
    """`elicit` answers elicitation requests, and `roots` lists folders; without them it lacks those capabilities."""

    def __init__(
        self, argv, *, cwd, env=None, modern=False, elicit=None, roots=None, extensions=None, launch=subprocess.Popen
    ):
        self.modern, self.elicit, self.roots = modern, elicit, roots
        self.notifications = queue.SimpleQueue()
        self._ids = itertools.count(1)
        self._pending = {}
        self._sending = threading.Lock()
        self._errors = tempfile.NamedTemporaryFile(delete=False)  # noqa: SIM115
        self.process = launch(
            argv,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._capabilities = {**({"elicitation": {}} if elicit else {}), **({"roots": {}} if roots else {})}
        if extensions:
            self._capabilities["extensions"] = extensions

    def connect(self):
        if self.modern:
            self.info = self.request("server/discover")
        else:
            client = {"name": "test", "version": "1"}
            params = {"protocolVersion": "2025-11-25", "capabilities": self._capabilities, "clientInfo": client}
            self.info = self.request("initialize", params)
            self.notify("notifications/initialized")
        return self

    def send(self, method, params=None):
        """Returns a future of the response, with the request's id as `request_id`."""
        params = dict(params or {})
        if self.modern:
            params["_meta"] = {
                **params.get("_meta", {}),
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
            }
        future = Future()
        future.request_id = next(self._ids)
        self._pending[future.request_id] = future
        self._write({"id": future.request_id, "method": method, "params": params})
        return future

    def request(self, method, params=None):
        return self._result(self.send(method, params))

    def notify(self, method, params=None):
        self._write({"method": method, "params": params or {}})

    def begin(self, tool, /, **arguments):
        """Sends a call without waiting. Pass what it returns to `finish`."""
        params = {"name": tool, "arguments": arguments}
        future = self.send("tools/call", params)
        future.params = params
        return future

    def finish(self, future):
        result = self._result(future)
        while result.get("resultType") == "input_required":
            responses = {key: self._serve(request) for key, request in result["inputRequests"].items()}
            retry = {**future.params, "inputResponses": responses, "requestState": result["requestState"]}
            result = self.request("tools/call", retry)
        return Reply(result)

    def call(self, tool, /, **arguments):
        return self.finish(self.begin(tool, **arguments))

    def start(self, tool, /, **arguments):
        reply = self.call(tool, run_in_background=True, **arguments)
        assert reply.id, reply
        return reply.id

    def get(self, task_id, **arguments):
        return self.call("TaskGet", task_id=task_id, **arguments)

    def until(self, task_id, *states):
        deadline = time.monotonic() + PATIENCE
        while (reply := self.get(task_id, wait_seconds=0)).state not in states:
            assert reply.state in LIVE and time.monotonic() < deadline, reply
            time.sleep(0.02)
        return reply

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["tools"]}

    def notified(self, method):
        while (message := self.notifications.get(timeout=PATIENCE))["method"] != method:
            pass
        return message.get("params")

    @property
    def stderr(self):
        return Path(self._errors.name).read_text(encoding="utf-8", errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def leave(self):
        """Closes the server's input, as a host does when it quits, and returns the exit code."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        return self.process.wait(PATIENCE)

    def close(self):
        try:
            self.leave()
        finally:
            self.kill()
            self._reader.join(PATIENCE)
            self.process.stdout.close()
            sys.stderr.write(self.stderr)
            self._errors.close()
            with suppress(OSError):  # On Windows a detached process may still have it open.
                os.unlink(self._errors.name)

    def _result(self, future):
        message = future.result(PATIENCE)
        assert "result" in message, message
        return message["result"]

    def _write(self, message):
        with self._sending:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()

    def _read(self):
        for line in self.process.stdout:
            if not line.endswith(b"\n"):
                break
            message = json.loads(line)
            if "method" not in message:
                self._pending.pop(message["id"]).set_result(message)
            elif "id" in message:
                threading.Thread(target=self._respond, args=(message,), daemon=True).start()
            else:
                self.notifications.put(message)
        for future in list(self._pending.values()):
            future.set_result({"error": f"the server ended: {self.stderr[-3000:]}"})

    def _respond(self, message):
        result = self._serve(message)
        with suppress(BrokenPipeError, ValueError):
            self._write({"id": message["id"], "result": result})

    def _serve(self, request):
        if request["method"] == "roots/list":
            return {"roots": [{"uri": folder.as_uri()} for folder in self.roots]}
        assert request["method"] == "elicitation/create"
        return self.elicit(request["params"])


def ids(reply):
    return [task.get("id") for task in reply.xml.findall("task")]


def cli(*args, cwd, env=None, input=""):
    return subprocess.run(
        [*PROGRAM, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=input,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def define(folder, name, header="", prompt="Do as the brief says."):
    """Writes a definition into a folder of agents."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.md"
    path.write_text(f"---\nname: {name}\ndescription: The {name} agent.\n{header.strip()}\n---\n{prompt}\n")
    return path
