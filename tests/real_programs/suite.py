"""Runs a program's own test suite on rewritten copies, and compares with the original."""

import fnmatch
import json
import os
import resource
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from debian import Build
from sandbox import Sandbox
from session import Failure, Session, run

LAYOUTS = ["shuffled", "trained"]
# For each test, what it printed if it didn't pass, or else None.
Results = dict[str, str | None]


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Suite(ABC):
    # The files to rewrite, from the sandbox's folder.
    programs: tuple[str, ...]

    def __init__(self, session: Session, build: Build) -> None:
        self.session, self.build = session, build

    @abstractmethod
    def tests(self, patterns: list[str]) -> list[str]:
        """Those that `matches` takes, less any that use the network."""

    @abstractmethod
    def set_up(self, box: Sandbox) -> None:
        """Copies the programs and their tests."""

    @abstractmethod
    def add_probe(self, box: Sandbox, maps: Path) -> str:
        """Adds a test that copies its /proc/self/maps, and names it."""

    @abstractmethod
    def run_folder(self, box: Sandbox, tests: list[str]) -> Results:
        """Runs tests that are in one folder, and so may share files."""

    def needed_for(self, wanted: list[str], selection: list[str]) -> list[str]:
        """What must run for `wanted` to give the results that they give in `selection`."""
        return wanted

    def cache_name(self, selection: list[str]) -> str:
        return "original.json"

    def training(self, tests: list[str]) -> list[str]:
        """Few, so that the other tests also run the code that the profile calls cold."""
        return tests[::10]

    @staticmethod
    def matches(test: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(test, pattern) for pattern in patterns)

    @contextmanager
    def sandbox(self, name: str) -> Iterator[Sandbox]:
        box = Sandbox(self.session.folder / name)
        self.set_up(box)
        yield box
        shutil.rmtree(box.folder)

    def results(self, box: Sandbox, tests: list[str]) -> Iterator[Results]:
        folders: dict[Path, list[str]] = {}
        for test in tests:
            folders.setdefault(Path(test).parent, []).append(test)
        jobs = sorted(folders.values(), key=len, reverse=True)
        box.hand_over()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            try:
                yield from pool.map(lambda job: self.run_folder(box, job), jobs)
            except BaseException:
                box.stop()
                raise

    def failures(self, box: Sandbox, wanted: list[str], selection: list[str]) -> dict[str, str]:
        found = self.results(box, self.needed_for(wanted, selection))
        return {test: log for part in found for test, log in part.items() if log is not None and test in wanted}

    def passed_by_original(self, selection: list[str]) -> list[str]:
        cache = self.build.folder / self.cache_name(selection)
        known: dict[str, bool] = json.loads(cache.read_text()) if cache.exists() else {}
        start = processor_seconds()
        if missing := [test for test in selection if test not in known]:
            with self.sandbox("original") as box:
                for part in self.results(box, self.needed_for(missing, selection)):
                    known |= {test: log is None for test, log in part.items()}
                    partial = cache.with_suffix(f".{os.getpid()}")
                    partial.write_text(json.dumps(known, indent=0))
                    partial.replace(cache)
        passed = [test for test in selection if known[test]]
        cost = f"{len(missing):,} run in {processor_seconds() - start:.0f} s of CPU" if missing else "cached"
        print(f"  original {self.build.version}: {len(passed):,} of {len(selection):,} tests pass ({cost})", flush=True)
        if not passed:
            cache.unlink()
            raise Failure("the original passes no test")
        return passed

    def rewrite(self, program: Path, *flags: str | Path) -> None:
        report = self.session.folder / "report.json"
        run(self.session.options.rbolt, program, "-o", program, *flags, f"--report={report}")
        summary = json.loads(report.read_text())["summary"]
        moved = summary["functions_optimized"]
        print(f"  {program.name}: {moved:,} of {summary['functions_total']:,} functions moved", flush=True)
        if not moved:
            raise Failure(f"nothing in {program} was rewritten")

    def expect_in_use(self, box: Sandbox) -> None:
        maps = box.temporary / "maps"
        probe = self.add_probe(box, maps)
        log = self.failures(box, [probe], [probe]).get(probe)
        if log is not None:
            raise Failure(f"{box.folder.name} fails the simplest test:\n{log}")
        mapped = maps.read_text()
        if unused := [program for program in self.programs if f" {(box.folder / program).resolve()}\n" not in mapped]:
            raise Failure(f"the suite doesn't run the rewritten {unused}")

    def expect_to_pass(self, box: Sandbox, wanted: list[str], selection: list[str], start: float) -> None:
        name = box.folder.name
        self.expect_in_use(box)
        failed = self.failures(box, wanted, selection)
        cost = f"{processor_seconds() - start:.0f} s of CPU"
        print(f"  {name}: {len(wanted) - len(failed):,} of {len(wanted):,} tests pass ({cost})", flush=True)
        if not failed:
            return
        # Some tests depend on timing, and the cache may be from a calmer day.
        again = self.failures(box, list(failed), selection)
        with self.sandbox("original") as original:
            excused = self.failures(original, list(again), selection)
        for test, log in list(failed.items())[:20]:
            verdict = "fails on the original too" if test in excused else "fails" if test in again else "failed once"
            print(f"  {test} {verdict}:", *log.splitlines()[-8:], sep="\n    | ")
        if faults := [test for test in again if test not in excused]:
            raise Failure(f"only the {name} copy fails {' '.join(faults)}")

    def train(self, profiles: Path, passed: list[str], selection: list[str]) -> None:
        start = processor_seconds()
        with self.sandbox("instrumented") as box:
            counts = box.folder / "profiles"
            counts.mkdir()
            for program in self.programs:
                path = box.folder / program
                run(self.session.options.rbolt, "instrument", path, "-o", path, "--profile-dir", counts / path.name)
            self.expect_to_pass(box, self.training(passed), selection, start)
            counts.rename(profiles)

    def check(self, patterns: str | None) -> None:
        selection = self.tests((patterns or "*").split())
        if not selection:
            raise Failure(f"no test matches {patterns}")
        passed = self.passed_by_original(selection)
        profiles = self.session.folder / "profiles"
        for layout in dict.fromkeys(self.session.options.layouts):
            if layout == "trained":
                self.train(profiles, passed, selection)
            start = processor_seconds()
            with self.sandbox(layout) as box:
                for program in self.programs:
                    if layout == "trained":
                        self.rewrite(box.folder / program, "--data", profiles / Path(program).name)
                    else:
                        self.rewrite(box.folder / program, "--shuffle", str(self.session.options.seed))
                self.expect_to_pass(box, passed, selection, start)
