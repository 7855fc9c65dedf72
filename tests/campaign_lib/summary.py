"""Counts what the jobs did, and prints it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from .job import Record
from .options import Inventory, Option
from .trial import Outcome

RAN, VERIFIED, UNUSABLE, UNCOVERED, UNDEALT = STATES = ("ran", "only verified", "unusable", "uncovered", "not dealt")


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(heads), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for first, *rest in cells:
        print(
            first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)), sep="  "
        )


class Summary:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.outcomes: Counter[Outcome] = Counter()
        self.by_axis: dict[str, dict[str, Counter[Outcome]]] = defaultdict(lambda: defaultdict(Counter))
        self.builds: dict[str, Counter[str]] = defaultdict(Counter)
        self.causes: Counter[tuple[str, str]] = Counter()
        # Each option that was dealt: its best state so far, and why it is no better.
        self.states: dict[Option, tuple[str, str]] = {}

    def note(self, option: Option, state: str, reason: str = "") -> None:
        if STATES.index(state) <= STATES.index(self.state(option)):
            self.states[option] = state, reason

    def state(self, option: Option) -> str:
        return self.states.get(option, (UNDEALT, ""))[0]

    def add(self, record: Record) -> None:
        for option, verdict in record.set_aside.items():
            self.note(option, UNCOVERED if verdict.builds else UNUSABLE, verdict.obstacle)
        for attempt in record.attempts:
            corpus, target = attempt.build.program.corpus, attempt.build.target
            self.builds[corpus][attempt.unfit[0] if attempt.unfit else "rewritten"] += 1
            for judgement in attempt.judgements:
                self.outcomes[judgement.outcome] += 1
                axes = {"corpus": corpus, "mode": judgement.mode.kind, **vars(target)}
                if target.has_bti_property and target.processor == "max":
                    axes["enforced"] = "BTI"
                for axis, value in axes.items():
                    if value and axis != "architecture":
                        self.by_axis[axis][value][judgement.outcome] += 1
                if judgement.detail:
                    self.causes[judgement.outcome.value, judgement.cause] += 1
            seen = {judgement.outcome for judgement in attempt.judgements}
            state = RAN if Outcome.SAME in seen else VERIFIED if Outcome.VERIFIED in seen else UNCOVERED
            reason = ": ".join(attempt.unfit) or ", ".join(sorted(outcome.value for outcome in seen))
            for option in attempt.options:
                known = record.set_aside[option].obstacle if option in record.set_aside else "illegal instruction"
                self.note(option, state, {RAN: "", VERIFIED: known, UNCOVERED: reason}[state])

    def lagging(self) -> list[Option]:
        return [option for option in self.inventory.options if self.state(option) not in (RAN, UNUSABLE)]

    def option_lines(self) -> list[str]:
        states = [(option, *self.states.get(option, (UNDEALT, ""))) for option in self.inventory.options]
        return sorted(["\t".join(map(str, fields)) for fields in states] + self.inventory.lines_of_excluded)

    def print_counts(self) -> None:
        reasons = sorted({reason for counts in self.builds.values() for reason in counts})
        table(
            ["builds", *reasons],
            ([name, *(counts[r] for r in reasons)] for name, counts in sorted(self.builds.items())),
        )
        outcomes = [outcome for outcome in Outcome if self.outcomes[outcome] or outcome.is_fault]
        rows = [(f"{axis} {value}", by[value]) for axis, by in self.by_axis.items() for value in sorted(by)]
        table(
            ["rewrites", *(outcome.value for outcome in outcomes)],
            ([name, *(counts[outcome] for outcome in outcomes)] for name, counts in [*rows, ("all", self.outcomes)]),
        )
        if self.causes:
            print()
        for (outcome, cause), count in sorted(self.causes.items()):
            print(f"{count:6} {outcome}: {cause}")

    def print_coverage(self, in_full: bool) -> None:
        counts = Counter((option.compiler, self.state(option)) for option in self.inventory.options)
        excluded = Counter(compiler for compiler, _ in self.inventory.excluded.elements())
        rows = ([compiler, *(counts[compiler, state] for state in STATES), n] for compiler, n in excluded.items())
        table(["options", *STATES, "excluded by rule"], rows)
        groups = defaultdict(list)
        for option, (state, reason) in sorted(self.states.items(), key=lambda item: str(item[0])):
            if in_full and state != RAN:
                general = re.sub(r"['`][^']*'", "'…'", reason)
                groups[state, option.compiler, general].append(option.flag)
        if groups:
            print()
        for key, flags in sorted(groups.items()):
            print(f"{', '.join(filter(None, key))}\n    {' '.join(flags)}")
