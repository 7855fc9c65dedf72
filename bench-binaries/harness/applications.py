"""Optimizes applications as they ship: in one command, file by file, and with llvm-bolt. Needs root, to change user."""

import argparse
import json
import os
import random
import shlex
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from .__main__ import PROJECT, build_rbolt, known
from .estimates import time_ratio
from .process import LLVM, Command, Failure, install_packages, run, say

SCRIPTS = PROJECT / "bench-binaries/workloads/applications"
PEER_FLAGS = [
    "-reorder-blocks=ext-tsp -split-functions -split-all-cold -split-eh",
    "-reorder-blocks=ext-tsp",
]
LIBRARIES = "usr/lib/x86_64-linux-gnu"
SITE = "lib/python3.13/site-packages"


@dataclass(frozen=True)
class Application:
    packages: str
    # Patterns for the files that someone who knows the application would optimize.
    hot_files: str


APPLICATIONS = {
    "clang": Application("clang-22", f"{LIBRARIES}/libLLVM.so.22* {LIBRARIES}/libclang-cpp.so.22*"),
    "postgresql": Application("postgresql-15", "usr/lib/postgresql/15/bin/postgres usr/lib/postgresql/15/bin/pgbench"),
    "rustc": Application("rustc", f"{LIBRARIES}/librustc_driver-* {LIBRARIES}/libLLVM-14* {LIBRARIES}/libstd-*"),
    "ruby": Application("", "lib/libruby.so* lib/ruby/**/ripper.so"),
    "python": Application("", f"bin/python3.13 {SITE}/lxml/etree.*.so {SITE}/numpy/_core/_multiarray_umath.*.so"),
}
VARIANTS = {"rbolt": "One command", "by-hand": "File by file", "llvm-bolt": "llvm-bolt"}


@dataclass(frozen=True)
class Bench:
    """One application's folder, which has a tree for each variant. A tree that exists is not made again."""

    name: str
    folder: Path
    rbolt: Path

    def command(self, tree: str | Path, given: str) -> Command:
        return [SCRIPTS / "run", self.name, tree, given]

    def output(self, tree: str, given: str = "test") -> bytes:
        return run(self.command(tree, given), who=f"{self.name} from {tree}", folder=self.folder, limit=600)

    def hot_files(self) -> list[Path]:
        root = self.folder / "original"
        found = (path for pattern in APPLICATIONS[self.name].hot_files.split() for path in root.glob(pattern))
        return sorted(path.relative_to(root) for path in found if not path.is_symlink())

    def copy(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        run(["cp", "-a", "original", name], folder=self.folder)
        return self.folder / name

    def in_one_command(self) -> None:
        # The workload notes its own time, which is not rbolt's.
        script = f'date +%s.%N >> clock; {shlex.join(map(str, self.command("ROOT", "train")))}; date +%s.%N >> clock'
        (self.folder / "clock").unlink(missing_ok=True)
        arguments = ["original", "-o", "rbolt", "--train", f"set -e; {script.replace(' ROOT ', ' {} ')}"]
        start = time.perf_counter()
        run([self.rbolt, *arguments, "--report=report.json"], folder=self.folder, log=self.folder / "rbolt.log")
        marks = [float(line) for line in (self.folder / "clock").read_text().split()]
        (self.folder / "seconds").write_text(f"{time.perf_counter() - start - sum(marks[1::2]) + sum(marks[::2]):.1f}")

    def file_by_file(self) -> None:
        tree, counts = self.copy("draft"), self.folder / "counts"
        shutil.rmtree(counts, ignore_errors=True)
        counts.mkdir()
        shutil.chown(counts, "nobody")
        for file in self.hot_files():
            run([self.rbolt, "instrument", self.folder / "original" / file, "-o", tree / file, "--profile-dir", counts])
        self.output("draft", "train")
        for file in self.hot_files():
            run([self.rbolt, self.folder / "original" / file, "-o", tree / file, "--data", counts])
        tree.rename(self.folder / "by-hand")

    def with_peer(self) -> None:
        """Without relocations it has only timer samples. Each file gets the first flags with which it still works."""
        tree, recording, notes = self.copy("draft"), self.folder / "perf.data", []
        repeated = f"for run in 1 2 3; do {shlex.join(map(str, self.command('original', 'train')))} || exit; done"
        perf: Command = ["perf", "record", "-N", "-e", "cpu-clock:u", "-F", "10000", "-o", recording]
        run([*perf, "--", "sh", "-c", repeated], folder=self.folder)
        expected = self.output("original")
        for file in self.hot_files():
            original, profile, outcome = self.folder / "original" / file, self.folder / "peer.fdata", "optimized"
            try:
                run([LLVM / "perf2bolt", original, "-nl", "-allow-stripped", "-p", recording, "-o", profile])
                for number, flags in enumerate(PEER_FLAGS, 1):
                    try:
                        given: Command = [original, "-o", tree / file, "-data", profile, "-allow-stripped"]
                        run([LLVM / "llvm-bolt", *given, *flags.split()])
                        if self.output("draft") != expected:
                            raise Failure("the results differ")
                        break
                    except Failure as failure:
                        outcome = f"optimized without splitting, as with it {failure}"
                        if number == len(PEER_FLAGS):
                            raise
            except Failure as failure:
                shutil.copy(original, tree / file)
                outcome = f"left as it is, as {failure}"
            notes.append(f"- llvm-bolt, {self.name}, {file.name}: {outcome}\n")
        (self.folder / "notes").write_text("".join(notes))
        tree.rename(self.folder / "llvm-bolt")

    def prepare(self, variants: list[str]) -> None:
        if not (self.folder / "installed").exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            run([SCRIPTS / "install", self.name, self.folder], who=f"installing {self.name}")
            (self.folder / "installed").touch()
        makers = {"rbolt": self.in_one_command, "by-hand": self.file_by_file, "llvm-bolt": self.with_peer}
        for variant in variants:
            if not (self.folder / variant).exists():
                say(f"{self.name}: {variant}")
                makers[variant]()

    def time(self, trees: list[str], rounds: int) -> dict[str, list[float]]:
        """On one core, in a new order each round. The first round only warms the page cache."""
        times: dict[str, list[float]] = {tree: [] for tree in trees}
        expected, allowed = self.output("original"), os.sched_getaffinity(0)
        os.sched_setaffinity(0, [max(allowed)])
        try:
            for _ in range(rounds + 1):
                for tree in random.sample(trees, len(trees)):
                    start = time.perf_counter()
                    if self.output(tree) != expected:
                        raise Failure(f"the results of {self.name} from {tree} differ from the original's")
                    times[tree].append(time.perf_counter() - start)
        finally:
            os.sched_setaffinity(0, allowed)
        return {tree: seconds[1:] for tree, seconds in times.items()}


def print_table(benches: list[Bench], variants: list[str], rounds: int) -> None:
    titles = " | ".join(VARIANTS[variant] for variant in variants)
    print(f"| Application | Files optimized | Covered | rbolt's time | {titles} |")
    print(f"|---|--:|--:|--:|{'--:|' * len(variants)}")
    all_times = []
    for bench in benches:
        all_times.append(times := bench.time(["original", *variants], rounds))
        facts = " | | "
        if "rbolt" in variants:
            report = json.loads((bench.folder / "report.json").read_text())
            count = sum(file["action"] == "optimized" for file in report["files"])
            seconds = (bench.folder / "seconds").read_text()
            facts = f"{count} of {report['files_total']} | {report['covered']:.1%} | {seconds} s"
        ratios = [time_ratio([(times["original"], times[variant])]) for variant in variants]
        print(f"| {bench.name} | {facts} | {' | '.join(ratios)} |", flush=True)
    means = [time_ratio([(times["original"], times[variant]) for times in all_times]) for variant in variants]
    print(f"| Geometric mean | | | | {' | '.join(means)} |\n")
    for bench, times in zip(benches, all_times, strict=True):
        if {"rbolt", "by-hand"} <= set(variants):
            ratio = time_ratio([(times["by-hand"], times["rbolt"])])
            print(f"- {bench.name}, one command against file by file: {ratio}")
        if "llvm-bolt" in variants:
            print((bench.folder / "notes").read_text(), end="")


def main() -> int:
    parser = argparse.ArgumentParser(prog="applications", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=lambda word: known(APPLICATIONS, word), help=f"default: {' '.join(APPLICATIONS)}")
    add("--work", metavar="DIR", type=Path, default=Path("/var/tmp/rbolt-applications"), help="open to all users")
    add("--rbolt", metavar="PATH", type=Path, help="default: a release build of this tree")
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add("--rounds", metavar="N", type=int, default=12, help="with 0, the trees are only made")
    options = parser.parse_args()
    names = options.names or list(APPLICATIONS)
    try:
        install_packages(" ".join(["bolt-22 linux-perf", *(APPLICATIONS[name].packages for name in names)]).split())
        rbolt = (options.rbolt or build_rbolt()).resolve()
        benches = [Bench(name, options.work.resolve() / name, rbolt) for name in names]
        for bench in benches:
            bench.prepare(options.variants)
        if options.rounds:
            print_table(benches, options.variants, options.rounds)
    except Failure as failure:
        say(str(failure))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
