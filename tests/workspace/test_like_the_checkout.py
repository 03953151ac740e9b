"""What works in the checkout works in the worktree, on the agent's code, with mounts and without them."""

import os
import shutil
import subprocess
import venv
from pathlib import PureWindowsPath

import anyio
import pytest

from mcp_subagents.settings.home import Home
from mcp_subagents.tools.files.read import Read
from mcp_subagents.tools.search.grep import Grep
from mcp_subagents.workspace.worktree.provision import ignored
from mcp_subagents.workspace.worktree.provision.copying import Size
from mcp_subagents.workspace.worktree.provision.relocation import Relocation
from tests.support.repos import git, make_repo, write_files
from tests.support.sandboxed_jobs import SandboxedJob
from tests.support.sandboxes import path_for
from tests.support.tools import Bench
from tests.support.worktrees import Job, assert_tidy, changes, contents

pytestmark = pytest.mark.posix
both = pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])


@pytest.fixture
def sandbox():
    return "bubblewrap"


@pytest.fixture
def start(home, repo, sandbox, monkeypatch):
    """Opens a job in which a folder of three files counts as large."""
    monkeypatch.setenv("PATH", path_for(sandbox))
    monkeypatch.setattr(ignored, "_QUICK_TO_COPY", Size(3, 1 << 20))
    monkeypatch.setattr(ignored, "_NOT_WORTH_A_MOUNT", Size(3, 1 << 20))
    return lambda home=home, **options: SandboxedJob(home, repo, **options).open()


def everything(repo):
    return contents(repo), {name: git(repo, *name.split()) for name in ("ls-files -s", "stash list", "log --oneline")}


def make_venv(folder, files):
    venv.create(folder, symlinks=True)
    write_files(next(folder.glob("lib/python*/site-packages")), files)


def finder(module):
    return {
        "__editable__.lib.pth": "import __editable___lib_finder\n",
        "__editable___lib_finder.py": (
            "import sys, importlib.util\n"
            "class Finder:\n"
            "    def find_spec(name, *_):\n"
            "        if name == 'lib':\n"
            f"            return importlib.util.spec_from_file_location(name, {str(module)!r})\n"
            "sys.meta_path.append(Finder)\n"
        ),
    }


@both
def test_ignored_files_are_there_private_and_kept_until_the_work_is_applied(start, home, repo):
    rules = "deps/\nbuild/\n_version.py\n.env\n*.log\n"
    write_files(
        repo, {".gitignore": rules, "src/_version.py": "1\n", "build/out": "old\n", "deps/.env": "", ".env": ""}
    )
    write_files(repo, {"big.log": "", **{f"deps/{name}/index.js": f"// {name}\n" for name in "abc"}})
    before = everything(repo)
    job = start(worktree_exclude=("*.log",))

    assert job.shell("cat src/_version.py build/out deps/a/index.js").output == "1\nold\n// a\n"
    job.shell("! ls .env && ! ls deps/.env && ! ls big.log")
    job.shell("echo // added > deps/new.js; echo new >> build/out; rm -r deps/b; echo 2 > src/app.py")
    tools = Bench(job.root, **{name: getattr(job.workspace, name) for name in ("user_boundary", "view")})
    assert "// c" in anyio.run(lambda: tools.text(Read(), file_path=f"{repo}/deps/c/index.js"))
    found = anyio.run(lambda: tools.text(Grep(), pattern="//", path="deps"))
    assert [name in found for name in ("a/index.js", "b/index.js", "new.js")] == [True, False, True]
    work = job.end()
    assert (changes(work), work.warnings) == ({"src/app.py": "modified"}, ())
    assert everything(repo) == before

    assert job.open().shell("ls deps; cat build/out").output == "a\nc\nnew.js\nold\nnew\n"
    job.end()
    job.apply()
    assert_tidy(home, repo)
    assert job.open().shell("ls deps").output == "a\nb\nc\n"


@both
def test_environments_inside_and_outside_the_checkout_import_the_agents_code(start, repo, tmp_path, monkeypatch):
    write_files(repo, {"lib.py": "VALUE = 1\n"})
    installed = {"app.pth": f"{repo}/src\n", **finder(repo / "lib.py")}
    make_venv(repo / "venv", installed)
    make_venv(tmp_path / "outside", installed)
    program = "import app, lib; print(app.VALUE, lib.VALUE)"
    write_files(repo, {"venv/bin/check": f"#!{repo}/venv/bin/python\n{program}\n"})
    write_files(tmp_path, {"shims/shim": f'#!/bin/sh\nexec {tmp_path}/outside/bin/python -c "{program}"\n'})
    for script in (repo / "venv/bin/check", tmp_path / "shims/shim"):
        script.chmod(0o755)
    state = tmp_path.resolve() / "Application Support"

    job = start(home=Home(state, state)).write({"src/app.py": "VALUE = 2\n", "lib.py": "VALUE = 3\n"})

    assert job.shell("check; ../shims/shim").output == "2 3\n2 3\n"
    work = job.end()
    assert (changes(work), work.warnings) == ({"lib.py": "modified", "src/app.py": "modified"}, ())


@both
def test_a_path_that_still_names_the_checkout_never_reads_the_users_code(start, repo, tmp_path, sandbox):
    write_files(tmp_path, {"outside.sh": f"cat {repo}/src/app.py\n"})
    job = start().write({"src/app.py": "VALUE = 2\n"})

    [done] = job.attempt("sh ../outside.sh")

    if sandbox == "bubblewrap":
        assert (done.output, job.workspace.misdirection(f"cd {repo} && make")) == ("VALUE = 2\n", None)
    else:
        assert done.exit_code == 1 and "Permission denied" in done.output and "is closed" in job.explain(done.output)
        assert "relative" in job.workspace.misdirection(f"cd {repo} && make")
        assert job.workspace.misdirection(f"cat {repo}-notes/a {job.root}/b") is None


@both
def test_git_works_on_metadata_of_the_agents_own(start, home, repo):
    for value in "234":
        write_files(repo, {"src/app.py": f"VALUE = {value}\n"})
        git(repo, "commit", "-qam", f"Use {value}")
    before = everything(repo)
    job = start()

    job.shell(
        "set -e; echo x > README.md; git stash -q; git diff --quiet; git stash pop -q; git checkout -- README.md;"
        "git bisect start HEAD HEAD~3; git bisect run grep -q '[12]' src/app.py; git bisect reset;"
        "echo new > new.txt; git add new.txt; git commit -qm Mine; git branch mine; git status --short"
    )

    assert "    Use 3\n" in job.output
    work = job.end()
    assert (changes(work), work.warnings) == ({"new.txt": "added"}, ())
    assert everything(repo) == before and "mine" not in git(repo, "branch")
    assert "git stash" in job.open().shell("echo y > README.md; git stash -q").end().warnings[0]


def test_a_commit_is_said_to_be_left_behind_only_if_the_files_lack_it(home, repo):
    job = Job(home, repo).open()
    job.shell("set -e; for n in 1 2 3 4; do echo $n > n; git add n; git commit -qm $n; done")

    job.shell("set -e; git bisect start HEAD HEAD~4; git bisect run grep -q 1 n; git bisect reset")
    assert job.end().warnings == ()

    job.open().shell("set -e; for n in 5 6; do echo $n > n; git add n; git commit -qm $n; done; git checkout -q HEAD~")
    assert "moved away from" in job.end().warnings[0]


@both
def test_a_submodule_has_its_files_and_a_change_there_is_kept_aside(start, home, repo, tmp_path):
    library = make_repo(tmp_path / "library", {"lib.c": "one\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "vendor/lib")
    git(repo, "commit", "-qm", "Add it")
    before = everything(repo)
    job = start()

    job.shell(
        "cat vendor/lib/lib.c; git -C vendor/lib log --format=%s; git status --short; echo two > vendor/lib/lib.c"
    )

    assert job.output == "one\nStart\n"
    work = job.end()
    assert work.files == () and "vendor/lib/lib.c" in work.warnings[0]
    assert (home.state_dir / "work/kept/t1/vendor/lib/lib.c").read_text() == "two\n"
    assert everything(repo) == before


@pytest.mark.parametrize("sandbox", ["landlock"])
def test_plain_text_behind_a_filter_is_seen_and_enters_no_object(start, repo):
    for step in ("clean", "smudge"):
        git(repo, "config", f"filter.crypt.{step}", "tr a-z n-za-m")
    write_files(repo, {".gitattributes": "*.txt filter=crypt\n", "rates.txt": "plain\n"})
    os.utime(repo / "rates.txt", (1, 1))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Encrypt")
    os.utime(repo / "rates.txt", (2, 2))
    job = start()

    assert (
        job.shell("cat rates.txt; git status --short; echo plainer > rates.txt; echo plain > b.txt").output == "plain\n"
    )

    work = job.end()
    assert work.files == () and "b.txt, rates.txt" in work.warnings[0]
    assert b"plain" not in subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=repo)


@both
def test_the_users_build_is_current_only_for_the_users_sources(start, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    write_files(repo, {".gitignore": "out\n", "Makefile": "out: src/app.py\n\tcp src/app.py out\n"})
    os.utime(repo / "src/app.py", (1000, 1000))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Build")
    subprocess.run(["make", "-s"], cwd=repo, check=True)

    job = start().shell("make -q").write({"src/app.py": "VALUE = 2\n"})

    assert job.shell("make -s; cat out").output == "VALUE = 2\n"


@both
def test_verify_rebuilds_from_a_source_that_was_moved_over_another(start, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    write_files(repo, {".gitignore": "out\n", "Makefile": "out: src/app.py\n\tcp src/app.py out\n", "old": "broken\n"})
    for name in ("src/app.py", "old"):
        os.utime(repo / name, (1000, 1000))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Build")
    subprocess.run(["make", "-s"], cwd=repo, check=True)
    job = start().shell("mv old src/app.py")

    job.workspace.view.before_verify()

    assert job.shell("make -s; cat out").output == "broken\n"


def test_a_continued_task_rebuilds_only_from_the_sources_that_it_touched(start, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    write_files(repo, {".gitignore": "*.out\n", "Makefile": "%.out: %\n\tcp $< $@\n", "a": "a\n", "b": "b\n"})
    for name in "ab":
        os.utime(repo / name, (1000, 1000))
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Build")
    start().shell("echo tried > b; make a.out b.out; git checkout b; touch work").end()
    start().shell("true").end()

    job = start().shell("make -q a.out && make -s b.out && cat b.out")

    assert job.output == "b\n"


def test_a_task_continued_on_newer_sources_rebuilds_from_them(start, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    write_files(repo, {".gitignore": "*.out\n", "Makefile": "%.out: %\n\tcp $< $@\n", "a": "old\n"})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Build")
    job = start().shell("make a.out; echo theirs > README.md")
    job.end()
    write_files(repo, {"a": "new\n", "README.md": "ours\n"})
    os.utime(repo / "a", (1000, 1000))
    git(repo, "commit", "-qam", "Edit")
    assert job.apply().status == "conflict"
    start().shell("true").end()

    assert start().shell("make -s a.out; cat a.out").output == "new\n"


def test_verify_rebuilds_what_the_user_built_after_the_agents_edit(start, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    rule = "build/a: src/app.py\n\tcp src/app.py build/a\n"
    write_files(repo, {".gitignore": "build/\n", "Makefile": rule, **{f"build/{name}": "" for name in "abcd"}})
    job = start().write({"src/app.py": "broken\n"})
    subprocess.run(["make", "-sB"], cwd=repo, check=True)

    job.workspace.view.before_verify()

    assert job.shell("make -s; cat build/a").output == "broken\n"


@both
def test_verify_does_not_turn_what_setup_changed_into_work(start, repo):
    write_files(repo, {".gitignore": "deps/\n", **{f"deps/{name}": "" for name in "abcd"}})
    job = start(worktree_setup="install")
    (job.root / "README.md").write_text("Rewritten by the setup command\n")
    job.workspaces.after_setup(job.id)
    job.write({"src/app.py": "VALUE = 2\n"})

    job.workspace.view.before_verify()

    assert changes(job.end()) == {"src/app.py": "modified"}


@pytest.mark.parametrize("sandbox", ["landlock"])
def test_a_program_that_names_the_checkout_is_linked_again(start, repo):
    if not shutil.which("make"):
        pytest.skip("needs make")
    rule = "build/bound build/free: src/app.py\n\techo linked > $@\n"
    write_files(repo, {".gitignore": "build\n", "Makefile": rule})
    os.utime(repo / "src/app.py", (10**9, 10**9))
    git(repo, "status")
    write_files(repo, {"build/bound": f"\0{repo}/build\0", "build/free": "\0/usr/lib\0"})
    for program in (repo / "build").iterdir():
        program.chmod(0o755)

    assert start().shell("make -s build/bound build/free; grep -l linked build/*").output == "build/bound\n"


@pytest.mark.parametrize("scopes", [(), ("src",)], ids=["unscoped", "scoped"])
def test_the_users_build_cache_is_warm_and_stays_as_it_is(start, repo, user_home, scopes):
    write_files(repo, {".gitignore": "deps/\n", **{f"deps/{name}": "" for name in "abcd"}})
    write_files(user_home, {".cache/go-build/00/entry": "compiled\n"})
    before = contents(user_home / ".cache")

    _, later = start(scopes=scopes).attempt('echo more >> "$GOCACHE/00/entry"', 'cat "$GOCACHE/00/entry"')

    assert later.output == "compiled\nmore\n"
    assert contents(user_home / ".cache") == before


@pytest.mark.parametrize("folder", [".ssh", "."])
def test_a_build_cache_shows_nothing_that_is_hidden(start, user_home, folder):
    write_files(user_home, {".ssh/id_rsa": "key\n"})
    (user_home / ".cache").mkdir()
    (user_home / ".cache/go-build").symlink_to(user_home / folder)

    assert start().shell('ls -A "$GOCACHE"').output == ""


def test_scopes_bind_the_work_and_not_caches_or_temporary_files(start, repo):
    write_files(repo, {".gitignore": "target/\ndeps/\n", **{f"deps/{name}": "" for name in "abcd"}})
    job = start(scopes=("src/app.py", "notes"))

    cached, outside, later = job.attempt(
        "set -e; sed -i s/1/2/ src/app.py; mkdir target notes; touch target/a deps/e notes/n stray",
        "echo changed > README.md",
        "cat README.md; ls target deps/e",
    )

    assert cached.exit_code == 0 and "not kept, as they are outside the write scopes: stray" in cached.output
    assert outside.exit_code == 1 and "undone" in outside.output
    assert later.output.split() == ["#", "Project", "deps/e", "target:", "a"]
    assert changes(job.end()) == {"notes/n": "added", "src/app.py": "modified"}


def test_a_reader_in_the_users_folder_has_their_environment_and_can_write_caches(start, repo):
    write_files(repo, {".gitignore": ".venv/\n.cache/\n", ".venv/pyvenv.cfg": "", ".venv/bin/check": "mkdir .cache"})
    (repo / ".venv/bin/check").chmod(0o755)
    before = everything(repo)

    first, second = start(isolation="none").attempt("check", "ls -d .cache", writable=False)

    assert (first.exit_code, first.output, second.output) == (0, "", ".cache\n")
    assert everything(repo) == before


def test_notebooks_that_a_filter_only_strips_are_ordinary_work(home, repo):
    git(repo, "config", "filter.strip.clean", "grep -v output")
    git(repo, "config", "filter.strip.smudge", "cat")
    write_files(repo, {".gitattributes": "*.ipynb filter=strip\n"})

    assert changes(Job(home, repo).run({"a.ipynb": "code\n"})) == {"a.ipynb": "added"}


def test_applying_a_changed_manifest_says_to_reinstall(home, repo):
    job = Job(home, repo)
    job.run({"web/package.json": "{}", "uv.lock": "", "notes.txt": ""})

    [warning] = job.apply().warnings

    assert "uv.lock, web/package.json." in warning and "reinstall" in warning


def test_what_is_too_large_to_copy_is_named(home, repo):
    write_files(repo, {".gitignore": "data/\nsmall\n", "data/set": "x" * 100_000, "small": ""})

    job = Job(home, repo, worktree_copy_mb=0.05).open()

    if not (job.root / "data").exists():  # A clone costs nothing.
        assert "worktree_copy_mb = 0.05" in job.opened.notes[0] and "data" in job.opened.notes[0]
    assert (job.root / "small").exists()


def test_every_spelling_of_a_windows_path_is_relocated():
    relocation = Relocation(PureWindowsPath(r"C:\Users\me\app"), PureWindowsPath(r"D:\state\t1"))
    text = r"C:\Users\me\app\src 'C:\\Users\\me\\app\\lib' C:/Users/me/app C:\Users\me\apple"

    assert relocation.of_text(text) == r"D:\state\t1\src 'D:\\state\\t1\\lib' D:/state/t1 C:\Users\me\apple"
