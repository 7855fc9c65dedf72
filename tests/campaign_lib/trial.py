"""Rewrites one binary in one way, and judges the result."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from random import Random

from .build import Build
from .process import Result, run
from .refusals import is_explained

# Before a difference is believed, the original must give the same result this many times more.
CONFIRMATIONS = 12


class Outcome(Enum):
    SAME = "same"
    VERIFIED = "only verified"
    EXPLAINED = "explained refusal"
    UNSTEADY = "unsteady original"
    DIFFERENCE = "difference"
    UNVERIFIED = "failed verification"
    REFUSAL = "unexplained refusal"
    CRASH = "rbolt crashed"

    @property
    def is_fault(self) -> bool:
        return self in (Outcome.DIFFERENCE, Outcome.UNVERIFIED, Outcome.REFUSAL, Outcome.CRASH)


@dataclass(frozen=True)
class Mode:
    kind: str
    arguments: tuple[str, ...]
    # For a trained rewrite, what the program is given in training.
    training: tuple[str, ...] | None = None

    @property
    def profile(self) -> str:
        return "partial.profile" if self.training else "full.profile"

    def command(self, rbolt: str | Path, output: str = "out") -> list[str]:
        if self.kind == "instrumented":
            return [str(rbolt), "instrument", "-q", "app", "-o", output]
        data = [] if self.training is None else ["--data", self.profile]
        return [str(rbolt), "-q", "--threads=1", "app", "-o", output, *data, *self.arguments]

    def __str__(self) -> str:
        return " ".join([self.kind, *self.arguments, *["(with the argument)"] * bool(self.training)])


INSTRUMENTED = Mode("instrumented", ())


def modes(random: Random, trains: bool, is_large: bool) -> list[Mode]:
    def trained(strategy: str, partly: bool) -> Mode:
        hugify = ("--hugify", "--huge-heap") * (random.random() < 0.15)
        compact = ("--compact",) * (random.random() < 0.4)
        training = ("training",) * (partly and trains)
        options = (f"--split-strategy={strategy}", *hugify, *compact)
        return Mode("hugified" if hugify else "trained", options, training)

    def shuffled(compact: bool) -> Mode:
        return Mode("shuffled", (f"--shuffle={random.getrandbits(20)}", *("--compact",) * compact))

    shuffles = [shuffled(number == 1) for number in range(1 if is_large else 6)]
    first = [*shuffles, INSTRUMENTED, trained("cdsplit", partly=True)]
    return first if is_large else [*first, trained("profile2", partly=False), trained("none", partly=True)]


@dataclass(frozen=True)
class Judgement:
    mode: Mode
    outcome: Outcome
    detail: str = ""

    @property
    def cause(self) -> str:
        """The detail, less what varies between cases of one fault."""
        return re.sub(r"0x[0-9a-f]+|\b\d{2,}\b", "N", self.detail)


class Unfit(Exception):
    """The program can't test anything: why, and the details."""


class Subject:
    """A program that is built in a folder, and what it does there."""

    def __init__(self, build: Build, folder: Path, rbolt: Path, support: Path) -> None:
        self.build, self.folder, self.rbolt, self.support = build, folder, rbolt, support
        built = build.make(folder, support)
        if built.status or not (folder / "app").is_file():
            raise Unfit("not built", built.complaint)
        self.expected = self.execute("app") if build.may_run else Result(0, b"", "", 0)
        self.runs = build.may_run and self.expected.status != -signal.SIGILL
        if self.expected.seconds > build.target.tools.slow_seconds:
            raise Unfit("slow", "")
        if self.runs and self.expected.status:
            raise Unfit("failed", self.expected.complaint)
        if self.runs and not self.is_steady(1):
            raise Unfit("not deterministic", "")

    def execute(self, file: str, arguments: Sequence[str] = (), profile: str = "unused.profile") -> Result:
        command = [*self.build.invocation(file, self.support), *arguments]
        # Instrumented copies are slower.
        seconds = 1 if file == "app" else 1 + int(20 * self.expected.seconds)
        return run(command, self.folder, seconds=seconds, variables={"RBOLT_PROFILE_DIR": str(self.folder / profile)})

    def is_steady(self, times: int) -> bool:
        return all(self.execute("app").behaviour == self.expected.behaviour for _ in range(times))

    def has_profile(self, mode: Mode) -> bool:
        """Trains if need be. A failure here is the instrumented mode's to report."""
        profile = self.folder / mode.profile
        if not profile.exists():
            if not (self.folder / "instrumented").exists():
                run(INSTRUMENTED.command(self.rbolt, "instrumented"), self.folder)
            if (self.folder / "instrumented").exists():
                self.execute("instrumented", mode.training or (), mode.profile)
        return profile.is_dir() and any(profile.iterdir())

    def judge(self, mode: Mode, more: Sequence[str] = ()) -> Judgement | None:
        """None if the mode needs a profile and there is none."""
        if mode.training is not None and not (self.runs and self.has_profile(mode)):
            return None
        is_reused = mode == INSTRUMENTED and not more
        output = "instrumented" if is_reused else "out"
        rewritten = run([*mode.command(self.rbolt, output), *more], self.folder)
        if rewritten.status:
            return Judgement(mode, *diagnose(rewritten))
        if not self.runs:
            return Judgement(mode, Outcome.VERIFIED)
        result = self.execute(output, profile=INSTRUMENTED.profile if is_reused else "unused.profile")
        if result.behaviour == self.expected.behaviour:
            return Judgement(mode, Outcome.SAME)
        if not self.is_steady(CONFIRMATIONS):
            return Judgement(mode, Outcome.UNSTEADY)
        return Judgement(mode, Outcome.DIFFERENCE, result.ending if result.status else "other output")


def diagnose(result: Result) -> tuple[Outcome, str]:
    if panic := re.search(r"panicked at .*\n?.*", result.errors):
        return Outcome.CRASH, panic[0].replace("\n", " ")
    error = re.search(r"error: (?:(?:app|out|instrumented): )?(.*)", result.errors)
    if result.status != 1 or not error:
        return Outcome.CRASH, f"{result.ending}: {result.complaint}"
    if "verification failed" in error[1]:
        return Outcome.UNVERIFIED, error[1]
    return Outcome.EXPLAINED if is_explained(error[1]) else Outcome.REFUSAL, error[1]
