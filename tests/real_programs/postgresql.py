"""PostgreSQL's regression, isolation and PL/pgSQL suites. The server listens only on a Unix socket in the sandbox."""

import hashlib
import re
import tempfile
from pathlib import Path

from debian import fetch
from sandbox import Sandbox
from session import Session, install, run
from suite import Results, Suite

HOME = "usr/lib/postgresql/15"
# Each suite's folder in the source, and its driver.
SUITES = {
    "regress": ("src/test/regress", "regress/pg_regress"),
    "isolation": ("src/test/isolation", "isolation/pg_isolation_regress"),
    "plpgsql": ("src/pl/plpgsql/src", "regress/pg_regress"),
}
# It connects to other servers.
NETWORK_TESTS = ["regress/subscription"]
SETUP = "regress/test_setup"


class Postgresql(Suite):
    programs = (f"{HOME}/bin/postgres", f"{HOME}/lib/plpgsql.so")

    def __init__(self, session: Session) -> None:
        packages = ["postgresql-15", "postgresql-client-15", "postgresql-server-dev-15", "libpq5"]
        super().__init__(session, fetch("postgresql-15", packages))
        install("libreadline8", "tzdata")

    def schedule(self, suite: str) -> list[list[str]]:
        """Groups of tests that run at the same time."""
        folder = self.build.source / SUITES[suite][0]
        if suite == "plpgsql":
            return [[f"{suite}/{path.stem}"] for path in sorted(folder.glob("sql/*.sql"))]
        lines = re.findall(r"(?m)^test: (.*)", next(folder.glob("*_schedule")).read_text())
        return [[f"{suite}/{name}" for name in line.split()] for line in lines]

    def tests(self, patterns: list[str]) -> list[str]:
        found = (test for suite in SUITES for group in self.schedule(suite) for test in group)
        chosen = [test for test in found if self.matches(test, patterns) and test not in NETWORK_TESTS]
        return [SETUP, *chosen] if SETUP not in chosen and any("regress/" in test for test in chosen) else chosen

    def needed_for(self, wanted: list[str], selection: list[str]) -> list[str]:
        """A regression test uses the tables that earlier ones leave."""
        last = max((selection.index(test) for test in wanted if test.startswith("regress/")), default=-1)
        return [test for index, test in enumerate(selection) if index <= last or test in wanted]

    def cache_name(self, selection: list[str]) -> str:
        return f"original-{hashlib.sha256(' '.join(selection).encode()).hexdigest()[:16]}.json"

    def training(self, tests: list[str]) -> list[str]:
        return [test for index, test in enumerate(tests) if index <= len(tests) // 5 or test.startswith("plpgsql/")]

    def set_up(self, box: Sandbox) -> None:
        run("cp", "-a", self.build.root / "usr", box.folder)
        for suite, (folder, _) in SUITES.items():
            run("cp", "-a", self.build.source / folder, box.folder / suite)
        headers, source = box.folder / "usr/include/postgresql/15/server", box.folder / "regress/regress.c"
        library = box.folder / HOME / "lib/regress.so"
        run("gcc", "-shared", "-fPIC", "-fwrapv", "-D_GNU_SOURCE", "-I", headers, source, "-o", library)

    def add_probe(self, box: Sandbox, maps: Path) -> str:
        script = f"DO $$ BEGIN COPY (SELECT regexp_split_to_table(pg_read_file('/proc/self/maps'), E'\\n')) TO '{maps}'"
        for name in ["sql/probe.sql", "expected/probe.out"]:
            (box.folder / "plpgsql" / name).write_text(f"{script}; END $$;\n")
        return "plpgsql/probe"

    def run_folder(self, box: Sandbox, tests: list[str]) -> Results:
        suite, home = Path(tests[0]).parent.name, box.folder / HOME
        folder = box.folder / suite
        groups = [[test] for test in tests] if suite == "plpgsql" else self.schedule(suite)
        lines = (" ".join(Path(test).name for test in group if test in tests) for group in groups)
        (folder / "chosen").write_text("".join(f"test: {line}\n" for line in lines if line))
        flags = [f"--bindir={home}/bin", f"--dlpath={home}/lib", "--temp-instance=instance", "--schedule=chosen"]
        flags += ["--no-locale", "--encoding=UTF8"]
        with tempfile.TemporaryDirectory(dir=box.temporary) as sockets:
            run("chown", "--reference", box.temporary, sockets)
            log = box.run(
                home / "lib/pgxs/src/test" / SUITES[suite][1],
                *flags,
                cwd=folder,
                LD_LIBRARY_PATH=box.folder / "usr/lib/x86_64-linux-gnu",
                PG_REGRESS_SOCK_DIR=sockets,
                PGCTLTIMEOUT="600",
            )
        passed = {f"{suite}/{name}" for name in re.findall(r"(\S+) +\.\.\. ok ", log)}
        differences = folder / "regression.diffs"
        parts = re.split(r"(?m)^diff ", differences.read_text(errors="replace")) if differences.exists() else []

        def explanation(test: str) -> str:
            return next((part for part in parts if f"/results/{Path(test).name}.out" in part), log)

        return {test: None if test in passed else explanation(test) for test in tests}
