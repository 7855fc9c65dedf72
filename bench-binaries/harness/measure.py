"""Checks, simulates and times one program."""

import os
import random
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .cache import Cache, fingerprint
from .process import Command, Failure, run
from .workloads import Workload

SIMULATION_LIMIT_SECONDS = 3600
CACHEGRIND = "--tool=cachegrind --cache-sim=yes --cachegrind-out-file=/dev/null --D1=32768,8,64 --LL=8388608,16,64"
TOOL_FLAGS = (
    "-O2 -DVGA_amd64 -DVGO_linux -DVGP_amd64_linux -fno-stack-protector -static -nodefaultlibs -nostartfiles -u _start"
)
MISSES = r"I1 +misses: +([\d,]+)"


@dataclass(frozen=True)
class Model:
    title: str
    flags: str
    pattern: str


MODELS = {
    "l1i": Model("Simulated L1i misses", f"{CACHEGRIND} --I1=32768,8,64", MISSES),
    "itlb": Model("Modelled iTLB misses", f"{CACHEGRIND} --I1=262144,64,4096", MISSES),
    # When Valgrind chases branches it merges some pairs of them into one.
    "branches": Model("Taken conditional branches", "--tool=taken-branches --vex-guest-chase=no", r"taken: (\d+)"),
}


def output_of(cache: Cache, workload: Workload, binary: Path) -> bytes:
    def make(folder: Path) -> dict[str, float]:
        (folder / "output").write_bytes(workload.run(binary))
        return {}

    step = cache.step("copies", f"{workload.name}/outputs/{workload.key(binary)}", "output", make)
    return (step.folder / "output").read_bytes()


def check(cache: Cache, workload: Workload, output: bytes) -> None:
    expected = output_of(cache, workload, workload.original)
    if not expected:
        raise Failure("the original prints nothing to compare with")
    if output != expected:
        raise Failure("the program's output differs from the original's")


def packed_size(binary: Path) -> float:
    return len(run(["zstd", "-9", "-c"], stdin=binary))


def branch_counter(cache: Cache) -> Command:
    """Builds our Valgrind tool, and gives the command that stands for `valgrind`."""
    source = Path(__file__).resolve().parent.parent / "taken-branches.c"

    def make(folder: Path) -> dict[str, float]:
        libraries = run(["pkg-config", "--cflags", "--libs", "valgrind"]).decode()
        address = run(["pkg-config", "--variable=valt_load_address", "valgrind"]).decode().strip()
        flags = f"{TOOL_FLAGS} -Wl,-Ttext-segment={address} {libraries}"
        run(["gcc", source, *flags.split(), "-o", folder / "tool"])
        return {}

    tool = cache.step("build", "taken-branches", fingerprint(source, TOOL_FLAGS), make).folder / "tool"
    return ["env", "VALGRIND_LAUNCHER=/usr/bin/valgrind", tool]


def simulate(cache: Cache, workload: Workload, binary: Path, measure: str) -> float:
    model = MODELS[measure]

    def make(folder: Path) -> dict[str, float]:
        log = folder / "log"
        valgrind = branch_counter(cache) if measure == "branches" else ["valgrind"]
        wrapper = [*valgrind, *model.flags.split(), f"--log-file={log}"]
        check(cache, workload, workload.run(binary, "test", wrapper, SIMULATION_LIMIT_SECONDS))
        found = re.search(model.pattern, log.read_text())
        if not found:
            raise Failure("valgrind gave no count")
        return {"count": int(found[1].replace(",", ""))}

    name = f"{workload.name}/counts/{measure}-{workload.key(binary)}"
    return cache.step("counts", name, fingerprint(model.flags), make).figures["count"]


def time_rounds(
    cache: Cache, workload: Workload, binaries: Mapping[str, Path], rounds: int, processes: int = 1, cores: int = 1
) -> dict[str, list[float] | Failure]:
    """Runs each binary once a round, in a new order each time, as `processes` at once on `cores` cores."""
    allowed = os.sched_getaffinity(0)
    times: dict[str, list[float]] = {label: [] for label in binaries}
    failures: dict[str, Failure] = {}
    # Threads and children made from here on inherit the pinning.
    os.sched_setaffinity(0, sorted(allowed)[-cores:])
    try:
        with ThreadPoolExecutor(processes) as pool:
            for _ in range(rounds + 1):
                for label in random.sample(list(times), len(times)):
                    try:
                        start = time.perf_counter()
                        outputs = list(pool.map(workload.with_settings(label).run, [binaries[label]] * processes))
                        times[label].append(time.perf_counter() - start)
                        for output in outputs:
                            check(cache, workload, output)
                    except Failure as failure:
                        failures[label] = failure
                        del times[label]
    finally:
        os.sched_setaffinity(0, allowed)
    # The first round only warms the page cache.
    return {label: failures.get(label) or times[label][1:] for label in binaries}
