"""Debian's arm64 programs and libraries, shuffled, under QEMU."""

import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cpython import NETWORK_TESTS
from session import PROJECT, TEXT, Failure, Session, expect_same, install, run
from sweep import is_linked_file, sweep_files

# Debian 13 is built with BTI and pointer authentication, which this processor enforces.
QEMU = ["qemu-aarch64", "-cpu", "max,pauth-impdef=on"]
PYTHONS = {"bookworm": "python3.11", "trixie": "python3.13"}
PROGRAMS = "sqlite3 ripgrep openssl ninja-build"
FOR_SWEEP = (
    "gstreamer1.0-plugins-good vlc-plugin-base git bat coreutils util-linux perl ruby php-cli postgresql binutils"
)
LIBRARIES = "ld-linux-aarch64.so.1 libc.so.6 libm.so.6 libgcc_s.so.1 libstdc++.so.6 libcrypto.so.3 libsqlite3.so.0"
# Without binfmt_misc a guest can't start another program, so these are of the tests that seldom do.
PYTHON_TESTS = (
    "test_grammar test_generators test_dict test_exceptions test_struct test_re test_list test_long test_float"
    " test_math test_class test_descr test_coroutines test_bytes test_heapq test_bisect test_functools test_opcodes"
)
MACHINE = b"\xb7"


def root_of(suite: str, packages: str) -> Path:
    """Unpacks the packages under target/, once."""
    root = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")).resolve() / "real-programs" / f"arm64-{suite}"
    listing = root / ".apt/asked"
    asked = listing.read_text().split() if listing.exists() else []
    if not set(packages.split()) <= set(asked):
        run(PROJECT / "tests/arm64-root", "--suite", suite, root, *packages.split())
        listing.write_text(" ".join([*asked, packages]))
    return root


class Guest:
    """One of Debian's releases, and shuffled copies of its libraries."""

    def __init__(self, session: Session, suite: str) -> None:
        self.session, self.suite, self.python = session, suite, PYTHONS[suite]
        self.root = root_of(suite, f"{PROGRAMS} {self.python} lib{self.python}-testsuite")
        self.originals = self.root / "usr/lib/aarch64-linux-gnu"
        for name in LIBRARIES.split():
            self.libraries = session.shuffled(self.originals / name, f"{suite}/lib/{name}").parent

    def command(self, program: Path, *arguments: str | Path) -> list[str | Path]:
        """A copy runs with the copies of the libraries, the loader's too."""
        folder = self.originals if program.is_relative_to(self.root) else self.libraries
        loader: list[str | Path] = [folder / LIBRARIES.split()[0], "--library-path", f"{folder}:{self.originals}"]
        return [*QEMU, "-L", self.root, "-E", f"PYTHONHOME={self.root}/usr", *loader, program, *arguments]

    def compare(self, name: str, *arguments: str | Path, stdin: Path | None = None) -> Path:
        original = self.root / "usr/bin" / name
        copy = self.session.shuffled(original, f"{self.suite}/{name}")
        before, after = (run(*self.command(it, *arguments), stdin=stdin, cwd=copy.parent) for it in (original, copy))
        expect_same(f"{self.suite}, {name}", before, after)
        return copy

    def results(self, python: Path, test: str) -> tuple[int, list[str]]:
        """The number of cases that ran, and those that failed."""
        command = self.command(python, "-m", "test", "-v", test)
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=self.session.folder)
        output = done.stdout.decode(errors="replace")
        failed = re.findall(r"^(?:FAIL|ERROR): (.*)", output, re.M) + ["the process"] * (done.returncode < 0)
        return sum(map(int, re.findall(r"^Ran (\d+) test", output, re.M))), sorted(failed)

    def check_python(self, copy: Path) -> None:
        tests = (self.session.options.python_tests or PYTHON_TESTS).split()
        tests = [test for test in tests if not NETWORK_TESTS.fullmatch(test)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(lambda test: self.results(copy, test), tests))
        for test, (count, failed) in zip(tests, results, strict=True):
            if (failed or not count) and self.results(self.root / "usr/bin" / self.python, test) != (count, failed):
                raise Failure(f"the shuffled {self.python} differs from the original in {test}: {failed}")
        total, failures = sum(count for count, _ in results), sum(len(failed) for _, failed in results)
        print(f"  {self.python}: {total:,} cases of {len(tests)} tests ran, and {failures} failed as on the original")


def arm64_programs(session: Session) -> None:
    install("qemu-user")
    queries = session.folder / "queries.sql"
    queries.write_bytes(run("python3", PROJECT / "bench-binaries/workloads/sqlite_input.py", "1", "4000"))
    rules = session.folder / "build.ninja"
    rules.write_text("rule copy\n  command = cp $in $out\n" + "".join(f"build {n + 1}: copy {n}\n" for n in range(99)))
    script = "import ast, hashlib, json.decoder as it; print(hashlib.sha3_256(ast.dump(ast.parse(open(it.__file__).read())).encode()).hexdigest())"  # noqa: E501
    for suite in PYTHONS:
        guest = Guest(session, suite)
        guest.compare("sqlite3", ":memory:", stdin=queries)
        guest.compare("rg", "-nio", r"\b(w\w+k|licen[sc]e)\b", TEXT)
        guest.compare("openssl", "enc", "-aes-256-cbc", "-pbkdf2", "-nosalt", "-k", "key", "-in", TEXT)
        guest.compare("ninja", "-f", rules, "-t", "commands")
        guest.check_python(guest.compare(guest.python, "-c", script))


def arm64_sweep(session: Session) -> None:
    limit, files = (session.options.megabytes or 8) * 2**20, []
    for suite in PYTHONS:
        found = sorted((root_of(suite, FOR_SWEEP) / "usr").rglob("*"))
        files += [path for path in found if is_linked_file(path, MACHINE) and path.stat().st_size <= limit]
    random.Random(session.options.seed).shuffle(files)
    sweep_files(session, files[: session.options.files or 2000], [])
