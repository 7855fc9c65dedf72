"""Times programs that take short turns on one core, so that a busy host slows them all alike."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from .process import Failure, describe_exit
from .workloads import RUN_LIMIT_SECONDS, Workload

Result = TypeVar("Result")
# Long beside the time that it takes to fill the caches again.
TURN_SECONDS = 0.025


def installed_copy(binary: Path, folder: Path) -> Path:
    """A copy that is on disk, as an installed program is, so that no run pays for writing it."""
    copy = Path(shutil.copy(binary, tempfile.mkdtemp(dir=folder)))
    with copy.open("rb") as file:
        os.fdatasync(file)
    return copy


def start_stopped(workload: Workload, binary: Path) -> subprocess.Popen[bytes]:
    command, environment = workload.invocation(binary)
    with (workload.folder / "test").open("rb") as source:
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(
            command, stdin=source, stdout=quiet, stderr=quiet, cwd=workload.folder, env=environment
        )
    os.kill(child.pid, signal.SIGSTOP)
    return child


def take_turn(child: subprocess.Popen[bytes]) -> float | None:
    """Gives the processor time once the program has ended."""
    os.kill(child.pid, signal.SIGCONT)
    time.sleep(TURN_SECONDS)
    os.kill(child.pid, signal.SIGSTOP)
    _, status, usage = os.wait4(child.pid, os.WUNTRACED)
    if os.WIFSTOPPED(status):
        return None
    child.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_utime + usage.ru_stime


def one_round(workload: Workload, binaries: Mapping[str, Path], folder: Path) -> dict[str, float]:
    order = random.sample(list(binaries), len(binaries))
    # Where a file lies in memory moves its time, so each round has new copies.
    copies = [installed_copy(binaries[label], folder) for label in order]
    children: dict[str, subprocess.Popen[bytes]] = {}
    times: dict[str, float] = {}
    try:
        for label, copy in zip(order, copies, strict=True):
            children[label] = start_stopped(workload.with_settings(label), copy)
        for _ in range(int(RUN_LIMIT_SECONDS / TURN_SECONDS)):
            for label in [label for label in order if label not in times]:
                if (seconds := take_turn(children[label])) is not None:
                    times[label] = seconds
                if status := children[label].returncode:
                    raise Failure(f"{label} {describe_exit(status)}")
            if len(times) == len(order):
                return times
        raise Failure(f"a program did not finish in {RUN_LIMIT_SECONDS} s")
    finally:
        for child in children.values():
            child.kill()
            child.wait()


def rounds_on_one_core(workload: Workload, rounds: int, take: Callable[[Path], Result]) -> list[Result]:
    """Gives `take` a fresh folder in each round."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(allowed)])
    results = []
    try:
        for _ in range(rounds):
            with tempfile.TemporaryDirectory(dir=workload.folder.parent) as folder:
                results.append(take(Path(folder)))
    finally:
        os.sched_setaffinity(0, allowed)
    return results


def time_in_turns(workload: Workload, binaries: Mapping[str, Path], rounds: int) -> dict[str, list[float] | Failure]:
    try:
        results = rounds_on_one_core(workload, rounds, partial(one_round, workload, binaries))
    except Failure as failure:
        return dict.fromkeys(binaries, failure)
    return {label: [times[label] for times in results] for label in binaries}
