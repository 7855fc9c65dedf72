"""PHP's suite. Debian's build jumps from each opcode's handler to the next, through labels kept in the bytecode."""

import re
from pathlib import Path

from debian import fetch
from sandbox import Sandbox
from session import Session, install, run
from suite import Results, Suite

PROGRAM = "usr/bin/php8.2"
NETWORK_NAMES = re.compile(r"/(network|http|mail)/|server")
NETWORK_TEXT = re.compile(
    rb"(?i)socket|sockopen|server\.inc|ServerClient|cli_server|dns_|gethostby|checkdnsrr|getmxrr|\bmail *\(|syslog"
    rb"|get_headers|\b(tcp|udp|ssl|tls|ftps?|https?|unix|udg)://"
)


class Php(Suite):
    programs = ("php",)

    def __init__(self, session: Session) -> None:
        super().__init__(session, fetch("php8.2", ["php8.2-cli"]))
        install("tzdata")

    def tests(self, patterns: list[str]) -> list[str]:
        source = self.build.source
        built_in = run(self.build.root / PROGRAM, "-n", "-r", "echo join(' ', get_loaded_extensions());")
        places = ["Zend", "tests", "sapi/cli", *(f"ext/{name}" for name in built_in.decode().lower().split())]
        found = (str(path.relative_to(source)) for place in places for path in sorted((source / place).rglob("*.phpt")))
        named = (test for test in found if self.matches(test, patterns) and not NETWORK_NAMES.search(test))
        return [test for test in named if not NETWORK_TEXT.search((source / test).read_bytes())]

    def set_up(self, box: Sandbox) -> None:
        run("cp", "-a", self.build.source, box.folder / "source")
        run("cp", self.build.root / PROGRAM, box.folder / "php")

    def add_probe(self, box: Sandbox, maps: Path) -> str:
        script = f"<?php file_put_contents('{maps}', file_get_contents('/proc/self/maps')); echo 'done';"
        (box.folder / "source/tests/probe.phpt").write_text(f"--TEST--\nprobe\n--FILE--\n{script}\n--EXPECT--\ndone\n")
        return "tests/probe.phpt"

    def run_folder(self, box: Sandbox, tests: list[str]) -> Results:
        php, source = box.folder / "php", box.folder / "source"
        # Its own -j talks to the workers over TCP.
        flags: list[str | Path] = ["-n", "-q", "-p", php, "--offline", "--no-color", "--set-timeout", "300"]
        outcomes = (source / tests[0]).with_name("outcomes")
        outcomes.unlink(missing_ok=True)
        flags += ["-W", outcomes, "-d", f"session.save_path={box.temporary}"]
        log = box.run(php, "-n", "run-tests.php", *flags, *tests, cwd=source, NO_INTERACTION="1", SKIP_SLOW_TESTS="1")
        listed = outcomes.read_text() if outcomes.exists() else ""
        passed = set(re.findall(rf"(?m)^PASSED\t{re.escape(str(source.resolve()))}/(.*)", listed))

        def explanation(test: str) -> str:
            difference = (source / test).with_suffix(".diff")
            return difference.read_text(errors="replace") if difference.exists() else log

        return {test: None if test in passed else explanation(test) for test in tests}
