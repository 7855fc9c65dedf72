"""Times many runs of each program on an empty input, which is what it takes to start and to end."""

import os
import random
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import median

from .process import Failure, describe_exit
from .turns import installed_copy, rounds_on_one_core
from .workloads import Workload

RUNS_PER_ROUND = 15


def run_idle(workload: Workload, binary: Path) -> tuple[int, float, int]:
    """Gives the exit status, the processor time and the number of page faults."""
    command, environment = workload.invocation(binary, is_idle=True)
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, cwd=workload.folder, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode, usage.ru_utime + usage.ru_stime, usage.ru_minflt + usage.ru_majflt


def one_round(workload: Workload, binaries: Mapping[str, Path], folder: Path) -> dict[str, tuple[float, float]]:
    """Gives the medians of the times and of the page faults."""
    copies = {label: installed_copy(binary, folder) for label, binary in binaries.items()}
    workloads = {label: workload.with_settings(label) for label in copies}
    # Some programs refuse an empty input.
    expected = run_idle(workload, workload.original)[0]
    runs: dict[str, list[tuple[int, float, int]]] = {label: [] for label in copies}
    for _ in range(RUNS_PER_ROUND):
        for label in random.sample(list(copies), len(copies)):
            runs[label].append(run_idle(workloads[label], copies[label]))
            if (status := runs[label][-1][0]) != expected:
                raise Failure(f"{label} {describe_exit(status)} on an empty input")
    return {label: (median(run[1] for run in it), median(run[2] for run in it)) for label, it in runs.items()}


class Starts:
    """A timer that also keeps each program's page faults, by workload and label."""

    def __init__(self) -> None:
        self.faults: dict[str, dict[str, float]] = {}

    def __call__(
        self, workload: Workload, binaries: Mapping[str, Path], rounds: int
    ) -> dict[str, list[float] | Failure]:
        try:
            results = rounds_on_one_core(workload, rounds, partial(one_round, workload, binaries))
        except Failure as failure:
            return dict.fromkeys(binaries, failure)
        self.faults[workload.name] = {label: median(it[label][1] for it in results) for label in binaries}
        return {label: [it[label][0] for it in results] for label in binaries}
