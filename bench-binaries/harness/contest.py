"""Takes each measure of every workload and variant, and hands the figures to the report."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from .cache import Step
from .measure import MODELS, check, output_of, packed_size, simulate, time_rounds
from .process import Failure, attempt, say
from .report import ORIGINAL, Grid, Report
from .start import RUNS_PER_ROUND, Starts
from .tools import Tools, Variant
from .turns import time_in_turns
from .workloads import THREADED, Workload

Timer = Callable[[Workload, Mapping[str, Path], int], dict[str, list[float] | Failure]]
Before = TypeVar("Before")
After = TypeVar("After")
CONTROL = "identical copy"
EXACT = dict.fromkeys(["rbolt-stripped", "rbolt-samples", "rbolt-addresses"], "rbolt-own") | {"bolt-samples": "bolt"}


@dataclass
class Contest:
    tools: Tools
    workloads: dict[str, Workload]
    jobs: int
    rounds: int
    report: Report = field(default_factory=Report)
    rbolt_failed: bool = False

    def each(
        self, grid: Grid[Before], action: Callable[[Workload, str, Before], After], jobs: int = 1
    ) -> dict[str, dict[str, After | Failure]]:
        """Applies `action` to each cell. A failure stays one."""

        def apply(place: tuple[str, str]) -> After | Failure:
            name, label = place
            cell = grid[name][label]
            if isinstance(cell, Failure):
                return cell
            return self.attribute(name, label, attempt(action, self.workloads[name], label, cell))

        places = [(name, label) for name, row in grid.items() for label in row]
        with ThreadPoolExecutor(jobs) as pool:
            results = dict(zip(places, pool.map(apply, places), strict=True))
        return {name: {label: results[name, label] for label in row} for name, row in grid.items()}

    def attribute(self, name: str, label: str, result: After | Failure) -> After | Failure:
        if not isinstance(result, Failure):
            return result
        self.rbolt_failed |= label.startswith("rbolt")
        return Failure(f"{name}, {label}: {result}")

    def working_program(self, workload: Workload, _label: str, step: Step) -> Path:
        binary = step.folder / workload.recipe.file
        check(self.tools.cache, workload, output_of(self.tools.cache, workload, binary))
        return binary

    def with_originals(self, programs: Grid[Path], *labels: str) -> Grid[Path]:
        return {name: {**dict.fromkeys(labels, self.workloads[name].original), **row} for name, row in programs.items()}

    def stripped(self, programs: Grid[Path]) -> Grid[Path]:
        return self.each(programs, lambda workload, label, binary: self.tools.stripped(workload, binary, label))

    def time(self, programs: Grid[Path], rounds: int, timer: Timer) -> Grid[list[float]]:
        times = {}
        for name, row in programs.items():
            binaries = {label: cell for label, cell in row.items() if isinstance(cell, Path)}
            say(f"timing {name}: {len(binaries)} programs, {rounds} rounds")
            taken = timer(self.workloads[name], binaries, rounds)
            times[name] = {
                label: cell if isinstance(cell, Failure) else self.attribute(name, label, taken[label])
                for label, cell in row.items()
            }
        return times

    def optimization(self, names: Sequence[str], variants: Sequence[Variant], measures: Sequence[str]) -> None:
        plan = {name: {variant.label: variant for variant in variants} for name in names}
        steps = self.each(plan, lambda workload, _, variant: self.tools.optimize(workload, variant))
        programs = self.each(steps, self.working_program)
        self.report.plain("Output on the test input, against the original's", programs, lambda _: "same")
        if "tool" in measures:
            self.report.costs("optimize", steps)
        if "size" in measures:
            copies = self.stripped(self.with_originals(programs, ORIGINAL))
            self.report.sizes("", self.each(copies, lambda _workload, _label, copy: float(copy.stat().st_size)))
            self.report.sizes(" after zstd", self.each(copies, lambda _workload, _label, copy: packed_size(copy)))
        for measure in MODELS:
            if measure in measures:
                self.simulation(programs, measure, [variant.label for variant in variants])
        timers: dict[str, tuple[str, Timer]] = {
            "time": ("run time", partial(time_rounds, self.tools.cache)),
            "turns": ("processor time, taking turns", time_in_turns),
        }
        for measure, (what, timer) in timers.items():
            if measure in measures:
                times = self.time(self.stripped(self.with_originals(programs, ORIGINAL, CONTROL)), self.rounds, timer)
                self.report.times(f"Speed-up in {what}, with 95% intervals, from {self.rounds} rounds", times)
        if "start" in measures:
            self.starts(programs)

    def starts(self, programs: Grid[Path]) -> None:
        timer = Starts()
        times = self.time(self.stripped(self.with_originals(programs, ORIGINAL, CONTROL)), self.rounds, timer)
        runs = f"{self.rounds} rounds of {RUNS_PER_ROUND} runs"
        self.report.times(f"Speed-up on an empty input, with 95% intervals, from {runs}", times)
        faults = self.each(times, lambda workload, label, _: timer.faults[workload.name][label])
        self.report.counts("Page faults on an empty input", faults)

    def simulation(self, programs: Grid[Path], measure: str, labels: Sequence[str]) -> None:
        copies = self.stripped(self.with_originals(programs, ORIGINAL))
        counts = self.each(
            copies, lambda workload, _, copy: simulate(self.tools.cache, workload, copy, measure), self.jobs
        )
        self.report.counts(MODELS[measure].title, counts)
        exact = {label: best for label, best in EXACT.items() if label in labels and best in labels}
        exact |= {f"{whole} --compact": whole for whole in labels if f"{whole} --compact" in labels}
        self.report.savings(MODELS[measure].title, counts, exact)

    def instrumentation(self, variants: Sequence[Variant], measures: Sequence[str], rounds: int) -> None:
        sides = {"bolt" if variant.is_peer else "rbolt": variant.is_peer for variant in variants}
        plan = dict.fromkeys(self.workloads, sides)
        steps = self.each(plan, lambda workload, _, by_peer: self.tools.instrument(workload, by_peer))
        if "instrument" in measures:
            self.report.costs("instrument", {name: row for name, row in steps.items() if name != THREADED})
        if "slowdown" not in measures:
            return
        programs = dict(self.with_originals(self.each(steps, self.working_program), ORIGINAL))
        threaded = {THREADED: programs.pop(THREADED)}
        for how, grid, processes, cores in [
            ("alone", programs, 1, 1),
            ("two processes at once", programs, 2, 2),
            ("two threads", threaded, 1, 2),
        ]:
            if grid:
                timer = partial(time_rounds, self.tools.cache, processes=processes, cores=cores)
                times = self.time(grid, rounds, timer)
                self.report.times(f"Slowdown when instrumented: {how}", times, as_slowdown=True)
