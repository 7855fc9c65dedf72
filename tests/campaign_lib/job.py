"""Carries out one job: finds a build that works, and rewrites it in every mode."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from random import Random

from .architectures import X86_64
from .bench import Bench, scratch_folder
from .build import Build, Program, Target
from .corpus import probe
from .options import Option
from .plan import Job
from .process import output_of
from .screening import Verdict
from .trial import Judgement, Unfit, modes

# A file of this size has a C library or a sanitizer's run time in it, and gets few rewrites.
LARGE_BYTES = 600_000
NEEDS_A_PROGRAM = r"sanitize|xray|memory-profile|^-pg?$|^-f(no-)?(pie|PIE|pic|PIC)$|visibility|whole-program$|openmp"
NEEDS_EXTENSIONS = r"^-m(arch|cpu)="
ONLY_STATIC_RUN_TIME = r"=.*(memory|dataflow|safe-stack|leak|type|realtime|fuzzer|numerical|cfi)|stats|coverage"


@dataclass
class Attempt:
    build: Build
    options: Sequence[Option]
    judgements: list[Judgement] = field(default_factory=list)
    # Why the build was dropped, and the details.
    unfit: tuple[str, ...] = ()


@dataclass
class Record:
    job: Job
    set_aside: dict[Option, Verdict]
    attempts: list[Attempt] = field(default_factory=list)


def fit(bench: Bench, job: Job, hand: Sequence[Option]) -> Target:
    """The job's axes, but for those that its options rule out."""
    target = job.target
    flags = [flag for option in hand for flag in option.flags]
    if target.link not in ("pie", "no-pie") and any(re.search(NEEDS_A_PROGRAM, flag) for flag in flags):
        target = replace(target, link="no-pie" if target.link == "static" else "pie")
    if (target.compiler, target.linker) == ("gcc", "lld") and "-flto" in flags:
        target = replace(target, linker="bfd")
    if target.processor and any(re.search(NEEDS_EXTENSIONS, flag) for flag in flags):
        target = replace(target, processor="max")
    for verdict in map(bench.screen.verdict, hand):
        if verdict.link != "pie":
            target = replace(target, link=verdict.link)
        if verdict.linker != "gold":
            target = replace(target, linker=verdict.linker)
    return target


@cache
def clang_run_times() -> Path:
    return Path(output_of("clang-22", "-print-file-name=libclang_rt.asan-x86_64.so").strip()).parent


def run_time_flags(target: Target, flags: Sequence[str], random: Random) -> list[str]:
    """Clang's sanitizers are static by default, and then most of the work of a rewrite."""
    sanitizing = " ".join(flag for flag in flags if "sanitize" in flag)
    has_run_times = target.compiler == "clang" and target.tools is X86_64
    can_share = has_run_times and sanitizing and not re.search(ONLY_STATIC_RUN_TIME, sanitizing)
    return ["-shared-libsan", f"-Wl,-rpath,{clang_run_times()}"] if can_share and random.random() < 0.9 else []


def attempts(bench: Bench, job: Job, hand: Sequence[Option], random: Random) -> Iterator[Attempt]:
    """Ever plainer builds, as options may clash with each other or with the program."""
    target = fit(bench, job, hand)
    may_run = not any(bench.screen.verdict(option).obstacle for option in hand)

    def attempt(program: Program, options: Sequence[Option]) -> Attempt:
        flags = [*job.flags, *(flag for option in options for flag in option.flags)]
        flags += run_time_flags(target, flags, random)
        return Attempt(Build(program, target, (job.level, *dict.fromkeys(flags)), may_run), options)

    with scratch_folder() as folder:
        program = bench.corpus.draw(target, random, folder)
    yield attempt(program, hand)
    if len(hand) > 1:
        yield attempt(program, hand[: len(hand) // 2])
        yield attempt(program, hand[len(hand) // 2 :])
    elif job.is_alone:
        verdict = bench.screen.verdict(hand[0])
        screened = replace(job.target, link=verdict.link, linker=verdict.linker, evidence="symbols")
        yield Attempt(Build(probe(target.language), screened, ("-O2", *hand[0].flags), may_run=may_run), hand)


def carry_out(bench: Bench, job: Job) -> Record:
    random = Random(job.seed)
    verdicts = {option: bench.screen.verdict(option) for option in job.hand}
    record = Record(job, {option: verdict for option, verdict in verdicts.items() if verdict.obstacle})
    # An option whose programs don't run would keep the others from running, so it is used only alone.
    hand = [option for option, verdict in verdicts.items() if not verdict.obstacle or (job.is_alone and verdict.builds)]
    if job.is_alone and not hand:
        return record
    for attempt in attempts(bench, job, hand, random):
        record.attempts.append(attempt)
        try:
            with bench.subject(attempt.build) as subject:
                is_large = (subject.folder / "app").stat().st_size > LARGE_BYTES
                wanted = modes(random, attempt.build.program.trains, is_large or not subject.runs)
                attempt.judgements = [judgement for judgement in map(subject.judge, wanted) if judgement]
        except Unfit as unfit:
            attempt.unfit = unfit.args
            if unfit.args[0] == "slow":
                break
        if attempt.judgements and (subject.runs or not attempt.build.may_run):
            break
    return record
