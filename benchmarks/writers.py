"""How long writers take to start in the repository of 80,000 files, beside `git worktree add`."""

import os
import time
from contextlib import contextmanager
from statistics import median

from benchmarks.figures import Figure
from benchmarks.large import large_repository, tracked_name
from tests.support.repos import git

_AT_ONCE = 6
_CALLS = [
    ("Read", {"file_path": "untracked.py"}, "new = True"),
    ("Read", {"file_path": "node_modules/library7/part7.js"}, "exports.n = 7"),
    ("Write", {"file_path": "done.py", "content": "done = True\n"}, "done.py"),
]


def first_writer(rig):
    """Each is the first call to a new server with a new state folder."""
    repo = large_repository(rig)
    plain, opening, writers = [], [], []
    for _ in range(rig.runs):
        home = rig.folder()
        with rig.serve(project=repo, home=home) as server:
            plain.append(_worktree_add(rig, repo))
            writer = _Writer(rig, server)
            opening.append(writer.seconds_to_request(0))
            writer.finish()
            _wait_for_idle_folders(home, 1)
        writers.append(writer)
    yield _against_git("A first writer, from its call to its first model request", opening, plain, 1.2)
    yield from _to_first_calls(writers, plain)


def later_writer(rig):
    repo, home = large_repository(rig), rig.folder()
    plain, opening, writers, saving = [], [], [], []
    with rig.serve(project=repo, home=home) as server:
        _Writer(rig, server).finish()
        for run in range(rig.runs):
            _wait_for_idle_folders(home, 1)
            plain.append(_worktree_add(rig, repo))
            with _edited(repo / tracked_name(run)):
                writer = _Writer(rig, server)
                opening.append(writer.seconds_to_request(0))
                saving.append(writer.finish())
            writers.append(writer)
    yield _against_git("A later writer, from its call to its first model request", opening, plain, 0.25)
    yield from _to_first_calls(writers, plain)
    yield Figure("From its last model request to its result, with the work saved", median(saving), "s")


def six_writers(rig):
    repo, home = large_repository(rig), rig.folder()
    plain, opening = [], []
    with rig.serve(project=repo, home=home, max_concurrent=_AT_ONCE) as server:
        _at_once(rig, server)
        for run in range(rig.runs):
            _wait_for_idle_folders(home, _AT_ONCE)
            plain.append(_worktree_add(rig, repo))
            with _edited(repo / tracked_name(run)):
                opening.append(_at_once(rig, server))
    yield _against_git("Six writers at once, until the last one's first model request", opening, plain, 2)


class _Writer:
    """A task that has just been called for."""

    def __init__(self, rig, server, *, held=False):
        self.plan = rig.plan(_CALLS, record=True, held=held)
        self._server = server
        self._began = time.monotonic()
        self._call = server.assign(self.plan, "general")

    def seconds_to_request(self, number):
        _wait_until(lambda: len(self.plan.requests()) > number)
        return self.plan.requests()[number]["at"] - self._began

    def finish(self):
        """Returns the seconds from its last model request to its result."""
        reply = self._server.collect(self._call)
        assert reply.files == {"done.py": "added"}, reply
        return time.monotonic() - self.plan.requests()[-1]["at"]


def _at_once(rig, server):
    writers = [_Writer(rig, server, held=True) for _ in range(_AT_ONCE)]
    seconds = max(writer.seconds_to_request(0) for writer in writers)
    for writer in writers:
        writer.plan.release()
    for writer in writers:
        writer.finish()
    return seconds


def _against_git(work, ours, plain, most):
    detail = f"git worktree add {median(plain):.2f} s, ours {median(ours):.2f} s"
    return Figure(work, median(ours) / median(plain), "× git", most, detail)


def _to_first_calls(writers, plain):
    """The worktree is made while the model thinks. A read waits for its files, and a write for their times too."""
    for call, request in (("read", 1), ("write", len(_CALLS))):
        seconds = [writer.seconds_to_request(request) for writer in writers]
        yield _against_git(f"To the end of its first {call}, if the model answers at once", seconds, plain, None)


def _worktree_add(rig, repo):
    os.sync()
    began = time.monotonic()
    git(repo, "worktree", "add", "--detach", str(rig.folder()))
    seconds = time.monotonic() - began
    os.sync()
    return seconds


@contextmanager
def _edited(file):
    """The user has gone on working since the last task."""
    text = file.read_text()
    file.write_text(f"{text}more = True\n")
    yield
    file.write_text(text)


def _wait_for_idle_folders(home, count):
    _wait_until(lambda: len(list(home.glob("work/idle/*"))) >= count and not any(home.glob("work/used/*")))


def _wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "The server made no progress for ten minutes."
        time.sleep(0.05)
