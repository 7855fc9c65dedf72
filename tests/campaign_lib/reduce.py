"""Shrinks a fault to the fewest flags, parts of the program and functions that show it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from .bench import Bench
from .build import Build
from .process import output_of
from .trial import Judgement, Outcome, Subject, Unfit

Item = TypeVar("Item")
MOST_TRIES = 60


@dataclass(frozen=True)
class Finding:
    build: Build
    judgement: Judgement
    # The fault shows when only these are rewritten. None if that is not known.
    functions: Sequence[str] | None = None
    cured_by_skipping: bool = False


def smallest(items: Sequence[Item], suffices: Callable[[list[Item]], bool]) -> list[Item]:
    """Takes out ever shorter runs of items for as long as the rest suffices."""
    kept, size, tries = list(items), len(items), 0
    while size and tries < MOST_TRIES:
        start = 0
        while start < len(kept) and tries < MOST_TRIES:
            rest = kept[:start] + kept[start + size :]
            tries += 1
            if suffices(rest):
                kept = rest
            else:
                start += size
        size = (min(size, len(kept)) + 1) // 2 if size > 1 else 0
    return kept


def pattern(names: Sequence[str]) -> str:
    return "|".join(re.sub(r"([.$])", r"\\\1", name) for name in names)


def skipping(names: Sequence[str]) -> list[str]:
    # In several arguments, as the kernel limits the length of each.
    return [f"--skip-funcs={pattern(names[start : start + 200])}" for start in range(0, len(names), 200)]


def recurs(subject: Subject, original: Judgement, more: Sequence[str] = ()) -> Judgement | None:
    judgement = subject.judge(original.mode, more)
    return judgement if judgement and judgement.outcome == original.outcome else None


def blame(subject: Subject, judgement: Judgement) -> Finding:
    if subject.build.target.evidence == "stripped" or judgement.outcome == Outcome.REFUSAL:
        return Finding(subject.build, judgement)
    symbols = output_of(f"{subject.build.target.tools.prefix}nm", "--defined-only", "app", folder=subject.folder)
    names = sorted(set(re.findall(r"^\w+ [tTwWi] ([\w.$]+)$", symbols, re.MULTILINE)))

    def suffice(rewritten: list[str]) -> bool:
        return bool(recurs(subject, judgement, skipping(sorted(set(names) - set(rewritten)))))

    guilty = smallest(names, suffice)
    cure = subject.judge(judgement.mode, skipping(guilty)) if guilty else None
    return Finding(subject.build, judgement, guilty, bool(cure and not cure.outcome.is_fault))


def reduce(bench: Bench, build: Build, judgement: Judgement) -> Finding:
    def accept(candidate: Build) -> bool:
        nonlocal build, judgement
        if candidate == build or not candidate.program.parts:
            return candidate == build
        try:
            with bench.subject(candidate) as subject:
                again = recurs(subject, judgement)
        except Unfit:
            return False
        if again:
            build, judgement = candidate, again
        return bool(again)

    level, *flags = build.flags
    smallest(flags, lambda rest: accept(replace(build, flags=(level, *rest))))
    smallest(build.program.parts, lambda rest: accept(replace(build, program=replace(build.program, parts=(*rest,)))))
    accept(replace(build, target=replace(build.target, protection="", processor="")))
    accept(replace(build, target=replace(build.target, link="pie")))
    accept(replace(build, target=replace(build.target, linker="bfd")))
    accept(replace(build, target=replace(build.target, evidence="symbols")))
    try:
        with bench.subject(build) as subject:
            return blame(subject, judgement)
    except Unfit:
        return Finding(build, judgement)
