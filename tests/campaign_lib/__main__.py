"""Compiles programs with the compilers' every option, rewrites them, and reduces those that then behave otherwise."""

import argparse
import itertools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from . import plan
from .architectures import ARCHITECTURES, X86_64, Architecture
from .bench import Bench, scratch_folder
from .corpus import CSMITH_HEADERS, GCC_SOURCE, SHARES
from .job import Record, carry_out
from .keep import describe, keep
from .listings import CLANG_SANITIZERS
from .options import Inventory
from .process import ENVIRONMENT, PROJECT, Failure, Interrupted, interrupted, say
from .reduce import Finding, reduce
from .summary import Summary
from .trial import Outcome

TOOLS = ("csmith", "ld.lld", "ld.mold", "xz")
TARGET = PROJECT / os.environ.get("CARGO_TARGET_DIR", "target")
# A campaign of this size leaves no option out.
FULL = 20_000
# So many jobs in a row without a rewrite mean a broken toolchain, not bad luck.
MOST_BARREN_JOBS = 50


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="campaign", description=__doc__)
    add = parser.add_argument
    add("--architecture", choices=list(ARCHITECTURES), default=X86_64.name, help="default: %(default)s")
    add("--seed", type=int, default=1, help="picks the programs, the options and the layouts (default: 1)")
    add("--rewrites", metavar="N", type=positive, default=FULL, help="deal jobs up to this many (default: %(default)s)")
    add("--jobs", metavar="N", type=positive, default=len(os.sched_getaffinity(0)), help="default: one for each core")
    add("--rbolt", metavar="PATH", type=absolute, help="default: a debug build of this tree")
    add("--keep", metavar="DIR", type=absolute, help="for faults (default: target/campaign/found/ARCHITECTURE)")
    add("--cache", metavar="DIR", type=absolute, default=TARGET / "campaign", help="for the corpus and tried options")
    add("--reduce", metavar="N", type=int, default=30, help="reduce only the first N faults (default: 30)")
    add("--corpus", action="append", choices=list(SHARES["c"]), help="use only this one; repeatable")
    add("--only", metavar="JOB", action="append", help="run only this job: a number, or an option such as gcc:-fwrapv")
    add("--verbose", action="store_true", help="print each build, and why it was dropped")
    arguments = parser.parse_args()
    arguments.keep = arguments.keep or TARGET / "campaign/found" / arguments.architecture
    return arguments


def missing_tools(architecture: Architecture) -> list[str]:
    tools = [tool for tool in (*architecture.tools, *TOOLS) if not shutil.which(tool, path=ENVIRONMENT["PATH"])]
    return tools + [str(path) for path in (GCC_SOURCE, CSMITH_HEADERS, CLANG_SANITIZERS) if not path.exists()]


def debug_build() -> Path:
    command = ["cargo", "build", "--workspace", "--message-format=json"]
    messages = subprocess.run(command, cwd=PROJECT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    files = [Path(file) for message in messages if (file := json.loads(message).get("executable"))]
    return next(file for file in files if file.name == "rbolt")


class Campaign:
    def __init__(self, arguments: argparse.Namespace, bench: Bench) -> None:
        self.arguments, self.bench = arguments, bench
        self.inventory = Inventory(ARCHITECTURES[arguments.architecture])
        self.summary = Summary(self.inventory)
        self.is_full = arguments.rewrites >= FULL and not arguments.only
        self.faults = 0
        self.barren_jobs = 0

    def dealt_jobs(self) -> Iterator[plan.Job]:
        jobs = plan.jobs(self.inventory, self.arguments.seed)
        return itertools.takewhile(lambda _: self.summary.outcomes.total() < self.arguments.rewrites, jobs)

    def named_job(self, name: str) -> plan.Job:
        if name.isdecimal():
            return next(itertools.islice(plan.jobs(self.inventory, self.arguments.seed), int(name), None))
        for option in self.inventory.options:
            if str(option) == name:
                return plan.alone(option, self.arguments.architecture, self.arguments.seed)
        raise Failure(f"{name} is neither a job's number nor an option that is dealt")

    def search(self) -> None:
        if self.arguments.only:
            self.work([self.named_job(name) for name in self.arguments.only])
        else:
            self.work(self.dealt_jobs())
            lagging = self.summary.lagging() if self.is_full else []
            self.work([plan.alone(option, self.arguments.architecture, self.arguments.seed) for option in lagging])

    def work(self, jobs: Iterable[plan.Job]) -> None:
        """Takes results in the order of the jobs, so that timing changes nothing."""
        pending: deque[Future[Record]] = deque()
        with ThreadPoolExecutor(self.arguments.jobs) as pool:
            for job in jobs:
                pending.append(pool.submit(carry_out, self.bench, job))
                if len(pending) > 4 * (self.arguments.jobs - 1):
                    self.take(pending.popleft().result())
            for future in pending:
                self.take(future.result())

    def take(self, record: Record) -> None:
        before = self.summary.outcomes.total()
        self.summary.add(record)
        done = self.summary.outcomes.total()
        if done // 1000 > before // 1000:
            say(f"{done} rewrites, {self.faults} faults")
        self.barren_jobs = 0 if done > before else self.barren_jobs + bool(record.attempts)
        if self.barren_jobs > MOST_BARREN_JOBS:
            raise Failure(f"no program is fit to rewrite; the last {' '.join(record.attempts[-1].unfit)}")
        for attempt in record.attempts:
            if self.arguments.verbose:
                say(f"job {record.job.name}: {attempt.build} {': '.join(attempt.unfit)}")
            faults = {judgement.outcome: judgement for judgement in reversed(attempt.judgements)}
            for outcome, judgement in faults.items():
                if outcome.is_fault:
                    self.report(record.job, Finding(attempt.build, judgement))

    def report(self, job: plan.Job, finding: Finding) -> None:
        arguments = self.arguments
        name = re.sub(r"[^\w.=+]+", "-", f"{arguments.seed} {job.name} {finding.judgement.outcome.value}")
        corpora = "".join(f" --corpus {corpus}" for corpus in arguments.corpus or [])
        origin = f"tests/campaign --architecture {arguments.architecture} --seed {arguments.seed}{corpora}"
        origin += f" --only {job.name}"
        self.faults += 1
        try:
            if self.faults <= arguments.reduce:
                finding = reduce(self.bench, finding.build, finding.judgement)
        finally:
            keep(finding, arguments.keep / name, arguments.rbolt, origin)
            print(arguments.keep / name, *describe(finding), sep="\n    ", flush=True)

    def finish(self, seconds: float) -> None:
        self.bench.screen.save()
        self.summary.print_counts()
        self.summary.print_coverage(in_full=self.arguments.verbose or self.is_full)
        self.arguments.keep.mkdir(parents=True, exist_ok=True)
        listing = self.arguments.keep / "options.tsv"
        listing.write_text("\n".join(self.summary.option_lines()) + "\n")
        rewrites, used = self.summary.outcomes.total(), sum(os.times()[:4])
        print(f"\n{listing} has the state of each option.")
        print(f"{rewrites} rewrites in {seconds:.0f} s and {used:.0f} s of CPU time; {self.faults} faults")


def conduct(arguments: argparse.Namespace) -> int:
    arguments.rbolt = arguments.rbolt or debug_build()
    start = time.monotonic()
    with scratch_folder() as folder:
        # A copy, so that a build meanwhile can't change rbolt in mid-campaign.
        rbolt = Path(shutil.copy(arguments.rbolt, folder / "rbolt"))
        corpora = arguments.corpus or list(SHARES["c"])
        campaign = Campaign(arguments, Bench(rbolt, arguments.cache, corpora, ARCHITECTURES[arguments.architecture]))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: interrupted.set())
        try:
            campaign.search()
        finally:
            campaign.finish(time.monotonic() - start)
    if not campaign.summary.outcomes[Outcome.SAME] and not campaign.faults:
        raise Failure("no rewritten program was run")
    return int(campaign.faults > 0)


def main() -> int:
    arguments = parse_arguments()
    if missing := missing_tools(ARCHITECTURES[arguments.architecture]):
        say(f"failed, for lack of {', '.join(missing)}; see tests/packages/campaign.txt")
        return 2
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        return conduct(arguments)
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        say(str(error))
        return 2
    except (Interrupted, KeyboardInterrupt):
        say("interrupted")
        return 130


if __name__ == "__main__":
    sys.exit(main())
