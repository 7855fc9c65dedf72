"""Prints figures as Markdown tables, with a row for each workload and a column for each variant."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import TypeVar

from .cache import Step
from .estimates import time_ratio
from .process import Failure

Value = TypeVar("Value")
Grid = Mapping[str, Mapping[str, Value | Failure]]
Row = list[str | Failure]
ORIGINAL = "original"


def columns(grid: Grid[Value]) -> list[str]:
    return list(dict.fromkeys(label for row in grid.values() for label in row if label != ORIGINAL))


def pairs(grid: Grid[Value], first: str, second: str) -> list[tuple[Value, Value]]:
    """The two columns' values, for the workloads that have both."""
    both = [(row.get(first), row.get(second)) for row in grid.values()]
    return [
        (left, right)
        for left, right in both
        if not (left is None or right is None or isinstance(left, Failure) or isinstance(right, Failure))
    ]


def show(cell: Value | Failure, describe: Callable[[Value], str]) -> str | Failure:
    return cell if isinstance(cell, Failure) else describe(cell)


def mean_ratio(values: Sequence[tuple[float, float]]) -> str:
    if any(min(pair) <= 0 for pair in values):
        return ""
    return f"{geometric_mean(value / base for base, value in values):.3f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.{2 if abs(count) < 1e7 else 0}f} MB"


def duration(seconds: float) -> str:
    return f"{seconds:.3f} s" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms"


class Report:
    def __init__(self) -> None:
        self.notes: dict[str, int] = {}

    def text(self, cell: str | Failure) -> str:
        if isinstance(cell, Failure):
            return f"none [{self.notes.setdefault(str(cell), len(self.notes) + 1)}]"
        return cell.replace("|", "\\|")

    def table(self, title: str, header: Sequence[str], rows: Sequence[Row]) -> None:
        if not rows:
            return
        cells = [["", *header], *([self.text(cell) for cell in row] for row in rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        print(f"### {title}\n")
        for row in cells:
            print("|", " | ".join(map(str.ljust, row, widths)), "|")
        print(flush=True)

    def plain(self, title: str, grid: Grid[Value], describe: Callable[[Value], str], last: Sequence[Row] = ()) -> None:
        labels = columns(grid)
        rows: list[Row] = [[name, *(show(row[label], describe) for label in labels)] for name, row in grid.items()]
        self.table(title, labels, [*rows, *last])

    def against_original(
        self,
        title: str,
        grid: Grid[Value],
        describe: Callable[[Value], str],
        compare: Callable[[Value, Value], str],
        mean: Callable[[Sequence[tuple[Value, Value]]], str],
    ) -> None:
        labels = columns(grid)
        rows: list[Row] = []
        for name, row in grid.items():
            base = row[ORIGINAL]
            cells = [
                base if isinstance(base, Failure) else show(row[label], partial(compare, base)) for label in labels
            ]
            rows.append([name, show(base, describe), *cells])
        peers = [label for label in labels if label.startswith("bolt")]
        means = [[row[0], "", *row[1:]] for row in mean_rows(grid, [ORIGINAL, *peers], mean)]
        self.table(title, [ORIGINAL, *labels], [*rows, *means])

    def costs(self, doing: str, steps: Grid[Step]) -> None:
        def describe_time(step: Step) -> str:
            mark = ", cached" if step.from_earlier_run else ""
            return f"{step.figures['seconds']:.2f} s (CPU {step.figures['cpu_seconds']:.2f} s{mark})"

        def means(figure: str) -> list[Row]:
            peers = [label for label in columns(steps) if label.startswith("bolt")]
            return mean_rows(
                steps, peers, lambda both: mean_ratio([(a.figures[figure], b.figures[figure]) for a, b in both])
            )

        self.plain(f"Time to {doing}", steps, describe_time, means("seconds"))
        self.plain(
            f"Peak memory to {doing}", steps, lambda step: megabytes(step.figures["peak_bytes"]), means("peak_bytes")
        )

    def sizes(self, how: str, sizes: Grid[float]) -> None:
        def growth(base: float, size: float) -> str:
            return f"{megabytes(size - base)} ({size / base - 1:+.1%})"

        self.against_original(
            f"Growth of the stripped file{how}; the means are of sizes", sizes, megabytes, growth, mean_ratio
        )

    def counts(self, title: str, counts: Grid[float]) -> None:
        def ratio(base: float, count: float) -> str:
            return f"{count / base:.3f}"

        self.against_original(f"{title}, against the original", counts, "{:,.0f}".format, ratio, mean_ratio)

    def savings(self, title: str, counts: Grid[float], exact: Mapping[str, str]) -> None:
        """`exact` maps a variant to the one with an exact profile and the whole input."""

        def share(row: Mapping[str, float | Failure], label: str) -> str | Failure:
            base, best, count = row[ORIGINAL], row[exact[label]], row[label]
            if isinstance(base, Failure) or isinstance(best, Failure) or isinstance(count, Failure):
                return next(cell for cell in (base, best, count) if isinstance(cell, Failure))
            return f"{(base - count) / (base - best):.1%}" if best < base else "no saving to keep"

        if exact:
            header = [f"{label}, of {reference}'s" for label, reference in exact.items()]
            rows: list[Row] = [[name, *(share(row, label) for label in exact)] for name, row in counts.items()]
            self.table(f"{title}: share of the saving kept", header, rows)

    def times(self, title: str, times: Grid[list[float]], as_slowdown: bool = False) -> None:
        def mean(both: Sequence[tuple[list[float], list[float]]]) -> str:
            return time_ratio([(other, base) if as_slowdown else (base, other) for base, other in both])

        self.against_original(title, times, lambda runs: duration(median(runs)), lambda *pair: mean([pair]), mean)

    def finish(self) -> None:
        if self.notes:
            print("### Missing figures\n")
        for reason, number in self.notes.items():
            print(f"{number}. {reason}")


def mean_rows(
    grid: Grid[Value], bases: Sequence[str], mean: Callable[[Sequence[tuple[Value, Value]]], str]
) -> list[Row]:
    """A mean covers the workloads that have both figures, and says how many when that is not all."""

    def cell(base: str, label: str) -> str:
        both = pairs(grid, base, label)
        if base == label or not both:
            return ""
        return mean(both) + (f" on {len(both)} of {len(grid)}" if len(both) < len(grid) else "")

    return [[f"geometric mean against {base}", *(cell(base, label) for label in columns(grid))] for base in bases]
