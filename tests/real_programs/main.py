"""Rewrites copies of real programs, and checks that they behave as before. See docs/testing.md."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from arm64 import arm64_programs, arm64_sweep
from commands import gcc, itself, libraries
from cpython import python_debian, python_linked
from foreign import foreign
from kernel import kernel
from perl import Perl
from php import Php
from postgresql import Postgresql
from session import PROJECT, Failure, Session, install, run
from suite import LAYOUTS
from sweep import sweep
from toolchains import SOURCES

PACKAGES = ["g++", "openssl", "python3.11", "sqlite3", "xz-utils"]
PYTHON_PACKAGES = ["libpython3.11-dev", "libpython3.11-testsuite", "libexpat1-dev", "zlib1g-dev"]

PARTS: dict[str, Callable[[Session], None]] = {
    "libraries": libraries,
    "sweep": sweep,
    "foreign": foreign,
    "kernel": kernel,
    "python-debian": python_debian,
    "python-linked": python_linked,
    "postgresql": lambda session: Postgresql(session).check(session.options.postgresql_tests),
    "perl": lambda session: Perl(session).check(session.options.perl_tests),
    "php": lambda session: Php(session).check(session.options.php_tests),
    "gcc": gcc,
    "arm64-programs": arm64_programs,
    "arm64-sweep": arm64_sweep,
    "itself": itself,
}
QUICK_PARTS = ["libraries", "sweep", "python-debian"]


def build_rbolt() -> Path:
    output = run("cargo", "build", "--manifest-path", PROJECT / "Cargo.toml", "--workspace", "--message-format=json")
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return next(Path(path) for path in built if path and Path(path).name == "rbolt")


def main() -> int:
    parser = argparse.ArgumentParser(prog="real-programs", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="the small selection that ./tests/run runs")
    parser.add_argument("--seed", type=int, default=1, help="picks the layouts and the sweep's files")
    parser.add_argument("--files", type=int, help="how many files a sweep takes, or takes of each source")
    parser.add_argument("--megabytes", type=float, help="the size of the largest file that it takes")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, help="where the foreign files come from")
    parser.add_argument("--python-tests", metavar="'NAME...'", help="the tests of CPython's suite to run")
    for suite in ["postgresql", "perl", "php"]:
        parser.add_argument(f"--{suite}-tests", metavar="'PATTERN...'", help="the tests to run, as shell patterns")
    layouts = "the copies on which those three suites run; with none, only the original's results are cached"
    parser.add_argument("--layouts", nargs="*", choices=LAYOUTS, default=LAYOUTS, help=layouts)
    parser.add_argument("--rbolt", type=lambda text: Path(text).resolve(), help="test this one instead of building")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(unknown)}")
    install(*PACKAGES, *PYTHON_PACKAGES)
    options.rbolt = options.rbolt or build_rbolt()

    failed = []
    for name in options.parts or (QUICK_PARTS if options.quick else list(PARTS)):
        print(name, flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="rbolt-real-") as folder:
            try:
                PARTS[name](Session(options, Path(folder)))
                print(f"  ok in {time.monotonic() - start:.0f} s", flush=True)
            except Failure as failure:
                print(f"  FAILED: {failure}", flush=True)
                failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
