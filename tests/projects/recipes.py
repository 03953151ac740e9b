"""Real projects, each set up as its own README says, with a check and a way to break it."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mcp_subagents.util.files import remove_tree

_HELPERS = r"""
set -euo pipefail
sdist() {  # NAME VERSION: unpacks a source release here.
  python3 -m venv ../fetch
  ../fetch/bin/pip download -q --no-deps --no-binary "$1" -d ../fetch "$1==$2"
  tar --no-same-owner -xzf ../fetch/*.tar.gz --strip-components=1
  rm -rf ../fetch PKG-INFO
}
commit() { git init -q -b main; git add -A; git commit -qm "${1:-Start}"; }
put() { mkdir -p "$(dirname "$1")"; cat > "$1"; }
"""


@dataclass(frozen=True)
class Installed:
    """A project's checkout, beside its user's home folder and programs."""

    site: Path
    rustup_home: str

    @property
    def checkout(self) -> Path:
        return self.site / "project"

    def environment(self, search_path: str) -> dict[str, str]:
        programs = f"{self.site / 'bin'}{os.pathsep}{search_path}"
        return {"HOME": str(self.site / "home"), "PATH": programs, "RUSTUP_HOME": self.rustup_home}


@dataclass(frozen=True)
class Recipe:
    """How to install a project, check it and break it."""

    name: str
    setup: str
    """Runs in the empty checkout. The programs that it puts in `../bin` are first on the user's PATH."""
    check: str
    source: str
    """The check fails once `right` is replaced by `wrong` in this file."""
    right: str
    wrong: str

    def set_up(self, cache: Path, env: Mapping[str, str]) -> Installed:
        """Installs the project and runs its check once, unless `cache` has it from the same recipe."""
        site = cache / self.name
        project = Installed(site, env.get("RUSTUP_HOME") or os.path.join(env["HOME"], ".rustup"))
        script = f"{_HELPERS}{self.setup}\n{self.check}\n"
        if (site / "recipe").is_file() and (site / "recipe").read_text() == script:
            return project
        remove_tree(site)
        for name in ("project", "home", "bin"):
            (site / name).mkdir(parents=True)
        (site / "home/.gitconfig").write_text("[user]\nname = User\nemail = user@example.org\n")
        env = {**env, **project.environment(env["PATH"])}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        done = subprocess.run(["bash", "-c", script], cwd=project.checkout, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{self.name} could not be set up:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        (site / "recipe").write_text(script)
        return project


_WORKSPACE = """
put packages/prices/package.json <<'END'
{"name": "prices", "version": "1.0.0", "type": "module", "main": "dist/index.js", "types": "dist/index.d.ts",
 "scripts": {"build": "tsc src/index.ts --outDir dist --module nodenext --declaration --skipLibCheck"}}
END
put packages/prices/src/index.ts <<< 'export const withTax = (cents: number): number => cents * 2'
put packages/units/package.json <<< '{"name": "units", "version": "1.0.0", "type": "module", "main": "index.js"}'
put packages/units/index.js <<< 'export const euros = (cents) => cents / 100'
put packages/shop/package.json <<END
{"name": "shop", "version": "1.0.0", "type": "module", "scripts": {"test": "vitest run"},
 "dependencies": {"prices": "$LOCAL", "units": "$LOCAL"}}
END
put packages/shop/shop.test.js <<'END'
import { expect, test } from 'vitest'
import { withTax } from 'prices'
import { euros } from 'units'
test('total', () => expect(euros(withTax(150))).toBe(3))
END
put package.json <<END
{"private": true, $MEMBERS "devDependencies": {"vitest": "3.2.4", "vite": "6.3.5", "typescript": "5.8.3"}}
END
printf 'node_modules\\ndist\\n' > .gitignore
"""

RECIPES = (
    Recipe(
        "uv-generated-version",
        """
        python3 -m venv ../uv; ../uv/bin/pip install -q uv==0.9.5; ln -s ../uv/bin/uv ../bin/uv
        sdist platformdirs 4.4.0
        sed -i 's/>=3.9/>=3.11/' pyproject.toml  # Its docs cannot be locked for an older Python.
        commit; git tag 4.4.0
        uv sync -q --native-tls --extra test
        """,
        "uv run pytest -q tests/test_api.py tests/test_unix.py",
        "src/platformdirs/unix.py",
        '"~/.local/share"',
        '"~/.local/wrong"',
    ),
    Recipe(
        "editable-behind-shim",
        """
        sdist itsdangerous 2.2.0; echo __pycache__ > .gitignore; commit
        python3 -m venv ../env; ../env/bin/pip install -q -e . pytest==8.3.5 freezegun==1.5.1
        for name in python pytest; do
          printf '#!/bin/sh\\nexec %s "$@"\\n' "$(cd ../env/bin; pwd)/$name" > "../bin/$name"; chmod +x "../bin/$name"
        done
        """,
        "pytest -q",
        "src/itsdangerous/encoding.py",
        '.rstrip(b"=")',
        "",
    ),
    Recipe(
        "c-extension",
        """
        sdist markupsafe 3.0.2; printf '%s\\n' .venv __pycache__ '*.so' build '*.egg-info' > .gitignore; commit
        python3 -m venv .venv; .venv/bin/pip install -q -e . pytest==8.3.5 setuptools==75.8.0
        """,
        ".venv/bin/python setup.py -q build_ext --inplace && .venv/bin/pytest -q",
        "src/markupsafe/_speedups.c",
        "*outp++ = 'g';",
        "*outp++ = 'G';",
    ),
    Recipe(
        "pnpm-workspace",
        f"""
        npm install -g --silent --prefix .. pnpm@10.18.0
        LOCAL='workspace:*' MEMBERS=''
        {_WORKSPACE}
        printf 'packages:\\n  - packages/*\\n' > pnpm-workspace.yaml
        pnpm install --silent; pnpm -r build; commit
        """,
        "pnpm -r test",
        "packages/units/index.js",
        "/ 100",
        "/ 10",
    ),
    Recipe(
        "npm-workspace",
        f"""
        LOCAL='*' MEMBERS='"workspaces": ["packages/*"],'
        {_WORKSPACE}
        npm install --silent; npm run build -w prices; commit
        """,
        "npm run build -w prices && npm test -w shop",
        "packages/prices/src/index.ts",
        "* 2",
        "* 3",
    ),
    Recipe(
        "vite",
        "npm create --yes vite@6.5.0 . -- --template vanilla-ts; npm install --silent; commit",
        "npm run build",
        "src/counter.ts",
        "let counter = 0",
        "let counter = 'none'",
    ),
    Recipe(
        "cargo-with-sibling",
        """
        cargo new -q --lib --vcs none ../arithmetic; cargo init -q --lib --name ledger
        cargo add -q --offline --path ../arithmetic
        echo 'pub fn double(n: u64) -> u64 { arithmetic::add(n, n) }' > src/lib.rs
        put tests/double.rs <<< '#[test] fn doubles() { assert_eq!(ledger::double(4), 8); }'
        cargo generate-lockfile -q --offline; commit
        """,
        "cargo test --offline",
        "src/lib.rs",
        "add(n, n)",
        "add(n, 1)",
    ),
    Recipe(
        "c-with-submodule",
        """
        sdist xxhash 3.5.0; printf '%s\\n' .venv __pycache__ '*.so' build '*.egg-info' > .gitignore
        mv deps/xxhash ../upstream; (cd ../upstream; commit)
        git init -q -b main; git -c protocol.file.allow=always submodule add -q "$PWD/../upstream" deps/xxhash; commit
        python3 -m venv .venv; .venv/bin/pip install -q setuptools==75.8.0
        """,
        "git -C deps/xxhash rev-parse HEAD && .venv/bin/python setup.py -q build_ext -i "
        "&& .venv/bin/python -m unittest tests.test_xxh32",
        "src/_xxhash.c",
        "intdigest = XXH32(buf.buf, buf.len, seed);",
        "intdigest = 0;",
    ),
    Recipe(
        "cmake-shared-library",
        """
        python3 -m venv ../cmake; ../cmake/bin/pip install -q cmake==3.31.6; ln -s ../cmake/bin/{cmake,ctest} ../bin
        put CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.20)
project(prices C)
add_library(prices SHARED prices.c)
add_executable(check check.c)
target_link_libraries(check prices)
enable_testing()
add_test(NAME check COMMAND check)
END
        put prices.c <<< 'int with_tax(int cents) { return cents * 2; }'
        put check.c <<< 'int with_tax(int); int main(void) { return with_tax(150) != 300; }'
        echo build > .gitignore; commit; cmake -B build
        """,
        "cmake --build build && ctest --test-dir build",
        "prices.c",
        "* 2",
        "* 3",
    ),
    Recipe(
        "lfs-and-git-crypt",
        """
        git init -q -b main; git lfs install > /dev/null; git lfs track '*.bin'; git-crypt init
        echo 'rates.txt filter=git-crypt diff=git-crypt' >> .gitattributes
        seq 1000 > samples.bin; echo 7 > rates.txt
        put total.py <<'END'
print(sum(map(int, open("samples.bin"))) * int(open("rates.txt").read()))
END
        commit
        """,
        'test "$(python3 total.py)" = 3503500 && git diff --quiet -- rates.txt samples.bin',
        "total.py",
        "sum(",
        "max(",
    ),
)
