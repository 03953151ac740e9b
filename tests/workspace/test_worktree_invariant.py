"""Whatever an agent leaves in its folder arrives in an unchanged checkout exactly so, or is named in the result.

None of it shows in the next task that gets the folder.
"""

import os
import random
import shutil
import stat

import pytest

from mcp_subagents.util.files import as_utf8, parents
from mcp_subagents.workspace.worktree import idle, prepare
from tests.support.repos import git, make_repo, write_files
from tests.support.worktrees import LINES, Job, assert_tidy, contents

pytestmark = pytest.mark.linux

START = {
    ".gitignore": "*.log\n",
    "a.txt": LINES,
    "src/button.tsx": LINES.upper(),
    "src/deep/only": "only\n",
    "private/key": "key\n",
    "cred.json": LINES.title(),
}
NAMES = ["new", "A.txt", "src", "Src", "deep", "-rf", "a b", "é\n*", "caf\udce9", ":(glob)x", "n" * 255, "out.log"]
RESERVED = [".GIT", "git~1"]
SETTINGS = {
    "core.ignorecase": "true",
    "core.fileMode": "false",
    "core.trustctime": "false",
    "core.checkStat": "minimal",
    "core.ignoreStat": "true",
    "core.untrackedCache": "true",
    "core.splitIndex": "true",
    "core.autocrlf": "input",
    "core.sharedRepository": "group",
    "diff.renames": "copies",
    "merge.renames": "false",
    "status.showUntrackedFiles": "no",
}


class Agent:
    """Changes a folder at random, as commands could."""

    def __init__(self, root, chance):
        self.root = root
        self.chance = chance

    def act(self):
        actions = [self.write, self.edit, self.delete, self.move, self.change_case, self.narrow, self.make_executable]
        actions += [self.link, self.make_folder, self.swap_kind]
        self.chance.choice(actions)()

    def write(self):
        self.free_path().write_bytes(self.chance.choice([b"", b"new\n", b"\0binary", b"no line end"]))

    def edit(self):
        path = self.existing(stat.S_ISREG)
        before = path.stat()
        path.write_bytes(path.read_bytes().swapcase())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete(self):
        remove(self.existing())

    def move(self):
        source = self.existing()
        target = self.free_path()
        if source.exists() and not target.is_relative_to(source):
            source.rename(target)

    def change_case(self):
        source = self.existing()
        target = source.with_name(source.name.swapcase())
        if not os.path.lexists(target) and target.name.lower() not in (".git", "git~1"):
            source.rename(target)

    def narrow(self):
        path = self.existing(lambda mode: not stat.S_ISLNK(mode))
        path.chmod(path.stat().st_mode & self.chance.choice([0o700, 0o750]))

    def make_executable(self):
        path = self.existing(stat.S_ISREG)
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)

    def link(self):
        self.free_path().symlink_to(self.chance.choice(["a.txt", "src", "nowhere"]))

    def make_folder(self):
        self.free_path().mkdir()

    def swap_kind(self):
        path = self.existing()
        was_folder = path.is_dir() and not path.is_symlink()
        remove(path)
        write_files(path.parent, {path.name if was_folder else f"{path.name}/inside": "swapped\n"})

    def existing(self, is_wanted=bool):
        found = contents(self.root)
        names = [name for name in sorted(found) if is_wanted(found[name][1]) and name != ".gitignore"]
        if not names:
            write_files(self.root, {"last": "last\n"})
        return self.root / self.chance.choice(names or ["last"])

    def free_path(self):
        found = contents(self.root)
        folder = self.root / self.chance.choice(["", *(name for name in sorted(found) if stat.S_ISDIR(found[name][1]))])
        while True:
            path = folder / self.chance.choice(RESERVED if self.chance.random() < 0.05 else NAMES)
            if not os.path.lexists(path):
                return path


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def tree_of(folder):
    """A folder inherits the set-group-id bit from where it is made."""
    return {path: (content, mode & ~stat.S_ISGID) for path, (content, mode) in contents(folder).items()}


def is_named(path, said):
    """Itself, with a folder above it, or as the folder of something that is named."""
    names = [f" {as_utf8(name)}{end}" for name in (path, *parents(path)) for end in (",", ".", "/,", "/.", " and ")]
    return any(name in said for name in (*names, f" {as_utf8(path)}/"))


def seeds(count):
    return pytest.mark.parametrize("seed", range(int(os.environ.get("SUBAGENTS_TEST_EXAMPLES", count))))


def make_checkout(folder, chance):
    repo = make_repo(folder.resolve() / "project", START)
    write_files(repo, {"notes.md": "untracked\n"})
    (repo / "cred.json").chmod(0o600)
    (repo / "private").chmod(0o700)
    for name in chance.sample(sorted(SETTINGS), 5):
        git(repo, "config", name, SETTINGS[name])
    return repo


@seeds(10)
def test_applying_to_an_unchanged_checkout_gives_exactly_the_agents_tree(home, tmp_path, seed):
    chance = random.Random(seed)
    repo = make_checkout(tmp_path, chance)
    job = Job(home, repo)
    said = ""
    for _ in range(chance.choice([1, 1, 2])):
        agent = Agent(job.open().root, chance)
        with job.call():
            for _ in range(chance.randint(1, 12)):
                agent.act()
        left = tree_of(job.root)
        saved = job.end()
        assert saved.status in ("ready", None), saved.warnings
        said += " ".join(saved.warnings)

    assert job.apply().status == (saved.status and "applied")
    arrived = tree_of(repo)
    unnamed = [path for path in left | arrived if left.get(path) != arrived.get(path) and not is_named(path, said)]
    assert {path: arrived.get(path) for path in unnamed} == {path: left.get(path) for path in unnamed}, saved
    assert git(repo, "diff", "--cached") == ""
    job.workspaces.housekeeping.forget(job.id, force=True)
    assert_tidy(home, repo)


@seeds(3)
def test_a_reused_folder_is_like_a_new_one(home, tmp_path, seed, monkeypatch):
    monkeypatch.setattr(prepare, "_LARGE_INDEX_BYTES", 0)
    monkeypatch.setattr(idle, "_MIN_FREE_BYTES", 0)
    chance = random.Random(seed)
    repo = make_checkout(tmp_path, chance)
    first = Job(home, repo)
    for _ in range(chance.choice([1, 2])):
        agent = Agent(first.open().root, chance)
        with first.call():
            for _ in range(chance.randint(1, 12)):
                agent.act()
        first.end()
    for _ in range(chance.randint(0, 4)):
        Agent(repo, chance).act()
    assert list(home.state_dir.glob("work/idle/*"))

    reused = Job(home, repo, "reused").open().shell("git status --short")
    new = Job(home, repo, "new", worktree_idle_folders=0).open().shell("git status --short")

    assert not list(home.state_dir.glob("work/idle/*"))
    assert (tree_of(reused.root), reused.output) == (tree_of(new.root), new.output)
    assert reused.end().files == new.end().files == ()
