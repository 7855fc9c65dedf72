"""Perl's suite. Debian links the interpreter into the program."""

import re
from pathlib import Path

from debian import fetch
from sandbox import Sandbox
from session import Session, run
from suite import Results, Suite

# All that t/TEST runs but t/porting, which checks the source tree.
CORE = ["base", "comp", "run", "cmd", "io", "re", "opbasic", "op", "uni", "mro", "perf", "lib"]
PLACES = [*(f"t/{name}" for name in CORE), "lib", "ext/*/t", "dist/*/t", "cpan/*/t"]
NETWORK_NAMES = re.compile(r"Net\b|libnet|Socket|HTTP|File-Fetch|cpan/CPAN/|Syslog|Hostname|perlbug|io_(sock|udp|unix)")
NETWORK_TEXT = re.compile(rb"(?i)socket|gethost|getnet|getaddrinfo|\bNet::|RemotePort")
# A test that needs more CPU time on the original doesn't pass there, and so is left out.
SECONDS_FOR_THE_ORIGINAL = 2
SECONDS_FOR_A_COPY = 120


def has_dead_test(driver: int) -> bool:
    """A test that a signal ends leaves its watchdog, for which t/TEST would wait many minutes."""
    try:
        children = Path(f"/proc/{driver}/task/{driver}/children").read_text().split()
        states = [Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split() for child in children]
    except OSError:
        return False
    return any(state == "Z" and status != "0" for state, *_, status in states)


class Perl(Suite):
    programs = ("source/perl",)

    def __init__(self, session: Session) -> None:
        super().__init__(session, fetch("perl", ["perl-base", "perl", "perl-modules-5.36", "libperl5.36"]))
        self.seconds = SECONDS_FOR_A_COPY

    def tests(self, patterns: list[str]) -> list[str]:
        source = self.build.source
        found = (str(path.relative_to(source)) for place in PLACES for path in sorted(source.glob(f"{place}/**/*.t")))
        named = (test for test in found if self.matches(test, patterns) and not NETWORK_NAMES.search(test))
        return [test for test in named if not NETWORK_TEXT.search((source / test).read_bytes())]

    def set_up(self, box: Sandbox) -> None:
        """The tests expect a tree in which Perl was built."""
        source, usr = box.folder / "source", self.build.root / "usr"
        run("cp", "-a", self.build.source, source)
        for modules in ["share/perl/5.36.0", "lib/x86_64-linux-gnu/perl/5.36.0"]:
            run("cp", "-a", f"{usr / modules}/.", source / "lib")
        run("cp", usr / "bin/perl", source)
        (source / "t/perl").symlink_to("../perl")

    def add_probe(self, box: Sandbox, maps: Path) -> str:
        script = f'open I, "/proc/self/maps"; open O, ">", q({maps}); print O <I>; print "1..1\\nok 1\\n";\n'
        (box.folder / "source/t/op/probe.t").write_text(script)
        return "t/op/probe.t"

    def passed_by_original(self, selection: list[str]) -> list[str]:
        self.seconds = SECONDS_FOR_THE_ORIGINAL
        passed = super().passed_by_original(selection)
        self.seconds = SECONDS_FOR_A_COPY
        return passed

    def run_folder(self, box: Sandbox, tests: list[str]) -> Results:
        results: Results = {}
        for test in tests:
            name = test.removeprefix("t/") if test.startswith("t/") else f"../{test}"
            limits = ["prlimit", f"--cpu={self.seconds}", "--core=0"]
            log = box.run(*limits, "./perl", "TEST", name, cwd=box.folder / "source/t", is_stuck=has_dead_test)
            # It calls a skipped test successful too.
            has_passed = re.search(r"(?m)(^|\. )ok\n(.*\n)*All tests successful", log)
            results[test] = None if has_passed else log.partition("\nFailed 1 test")[0]
        return results
