"""Makes profiles, instrumented programs and optimized programs, with rbolt and with llvm-bolt."""

import math
import re
import resource
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from .cache import Cache, Maker, Step, fingerprint
from .process import LLVM, Command, Failure, run, run_tool
from .workloads import SETTING, Workload

BOLT = LLVM / "llvm-bolt"
SAMPLES = 50_000
HIGHEST_FREQUENCY = 10_000
BASES = {
    "bolt": "llvm-bolt with CDSplit, from its own profile",
    "bolt-2way": "llvm-bolt without CDSplit, from its own profile",
    "bolt-samples": "llvm-bolt with CDSplit, from timer samples",
    "rbolt": "rbolt, from llvm-bolt's profile",
    "rbolt-own": "rbolt, from its own instrumentation",
    "rbolt-stripped": "rbolt, from its own instrumentation, on the input without symbols or relocations",
    "rbolt-samples": "rbolt, from timer samples",
    "rbolt-addresses": "rbolt, from timer samples that have only addresses",
}


@dataclass(frozen=True)
class Variant:
    """One of BASES, and further flags for its tool, among which NAME=VALUE is for the timed runs."""

    base: str
    flags: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return shlex.join([self.base, *self.flags])

    @property
    def is_peer(self) -> bool:
        return self.base.startswith("bolt")

    @property
    def tool_flags(self) -> list[str]:
        return [flag for flag in self.flags if not SETTING.fullmatch(flag)]

    @property
    def folder_name(self) -> str:
        return f"{self.base}-{fingerprint(*self.tool_flags)[:6]}" if self.tool_flags else self.base


@dataclass(frozen=True)
class Tools:
    cache: Cache
    rbolt: Path
    instrument_huge: bool

    def stripped(self, workload: Workload, binary: Path, label: str) -> Path:
        """A stripped copy. All have paths of one length, and one writer, so that neither sways a measure."""

        def make(folder: Path) -> dict[str, float]:
            run([LLVM / "llvm-strip", binary, "-o", folder / binary.name])
            return {}

        name = f"{workload.name}/stripped/{fingerprint(label)}"
        return self.cache.step("copies", name, fingerprint(binary), make).folder / binary.name

    def optimize(self, workload: Workload, variant: Variant) -> Step:
        source, profile = workload.original, self.profile(workload, variant)
        if variant.base == "rbolt-stripped":
            source = self.stripped(workload, source, "original")
        flags = peer_flags(workload, variant) if variant.is_peer else []
        arguments: Command = [source, "--data", profile, *variant.tool_flags, *flags]
        return self.rewrite(workload, f"optimized/{variant.folder_name}", variant.is_peer, arguments)

    def instrument(self, workload: Workload, by_peer: bool) -> Step:
        """The instrumented program writes its profile to `counts`, beside it."""
        name = f"instrumented/{'bolt' if by_peer else 'rbolt'}"
        counts = str(self.cache.work / workload.name / name / "counts")
        if not by_peer:
            return self.rewrite(workload, name, False, ["instrument", workload.original, "--profile-dir", counts])
        if workload.recipe.is_huge and not self.instrument_huge:
            raise Failure("llvm-bolt needs minutes and 21 GB to instrument it: ask with --instrument-clang")
        flags = ["-instrument", f"-instrumentation-file={counts}", *allow_stripped(workload)]
        return self.rewrite(workload, name, True, [workload.original, *flags])

    def rewrite(self, workload: Workload, name: str, by_peer: bool, arguments: Command) -> Step:
        kind, tool = ("bolt", BOLT) if by_peer else ("rbolt", self.rbolt)

        def make(folder: Path) -> dict[str, float]:
            return run_tool([tool, *arguments, "-o", folder / workload.recipe.file], folder / "log")

        return self.cache.step(kind, f"{workload.name}/{name}", fingerprint(tool, *arguments), make, by_peer)

    def profile(self, workload: Workload, variant: Variant) -> Path:
        if variant.base in ("rbolt-own", "rbolt-stripped"):
            return self.counted_profile(workload, by_peer=False)
        if variant.base.endswith(("-samples", "-addresses")):
            return self.sampled_profile(workload, variant.is_peer, variant.base == "rbolt-addresses")
        if (given := given_profile(self.cache.work, workload.name)).exists():
            return given
        if not workload.recipe.has_relocations:
            return self.sampled_profile(workload, by_peer=True)
        if workload.recipe.is_huge and not self.instrument_huge:
            return self.converted_profile(workload)
        return self.counted_profile(workload, by_peer=True)

    def profile_remark(self, workload: Workload) -> str:
        """Says so where llvm-bolt's profile is not that of its instrumentation."""
        if given_profile(self.cache.work, workload.name).exists():
            return ""
        if not workload.recipe.has_relocations:
            return "without relocations, llvm-bolt has only timer samples, and neither function order nor CDSplit"
        if workload.recipe.is_huge and not self.instrument_huge:
            return "llvm-bolt's profile is rbolt's, converted; --profile or --instrument-clang gives it its own"
        return ""

    # The keys of profiles leave out rbolt itself, so that two builds of it are compared on one profile.

    def counted_profile(self, workload: Workload, by_peer: bool) -> Path:
        def make(folder: Path) -> dict[str, float]:
            instrumented = self.instrument(workload, by_peer).folder
            counts = instrumented / "counts"
            shutil.rmtree(counts, ignore_errors=True)
            workload.run(instrumented / workload.recipe.file, "train")
            if not counts.exists():
                raise Failure("the instrumented program wrote no profile")
            counts.rename(folder / "profile")
            return {}

        return self.keep_profile(workload, "bolt-profile" if by_peer else "own-profile", "counted", make)

    def converted_profile(self, workload: Workload) -> Path:
        def make(folder: Path) -> dict[str, float]:
            own, converted = self.counted_profile(workload, by_peer=False), folder / "profile.fdata"
            run([self.rbolt, "profile", "convert", own, "--binary", workload.original, "-o", converted])
            converted.rename(folder / "profile")
            return {}

        return self.keep_profile(workload, "bolt-profile", "converted", make)

    def sampled_profile(self, workload: Workload, by_peer: bool, addresses_only: bool = False) -> Path:
        def make(folder: Path) -> dict[str, float]:
            recording = folder / "perf.data"
            recorder: Command = ["perf", "record", "-N", "-e", "cpu-clock:u"] if by_peer else [self.rbolt, "record"]
            plain = ["--addresses-only"] * addresses_only
            samples = record(workload, [*recorder, *plain, "-o", recording], folder / "recorder.log")
            if by_peer:
                flags: Command = ["-nl", "-p", recording, "-o", folder / "profile", *allow_stripped(workload)]
                run([LLVM / "perf2bolt", workload.original, *flags], log=folder / "log")
            else:
                recording.rename(folder / "profile")
            return {"samples": samples}

        how = "addresses" if addresses_only else "sampled"
        return self.keep_profile(workload, "bolt-profile" if by_peer else "samples", how, make)

    def keep_profile(self, workload: Workload, kind: str, how: str, make: Maker) -> Path:
        by_peer = kind == "bolt-profile"
        name = f"{workload.name}/profiles/{'bolt' if by_peer else 'rbolt'}-{how}"
        keep_failure = by_peer and how != "converted"
        return self.cache.step(kind, name, workload.key(workload.original), make, keep_failure).folder / "profile"


def peer_flags(workload: Workload, variant: Variant) -> list[str]:
    """The flags that rustc's build gives llvm-bolt, less those that it refuses without relocations."""
    splitting = "-split-functions -split-all-cold -split-eh"
    if not workload.recipe.has_relocations:
        return f"-reorder-blocks=ext-tsp {splitting} -allow-stripped".split()
    moving = f"-jump-tables=move -icf={workload.recipe.folding}"
    strategy = "" if variant.base == "bolt-2way" else "-split-strategy=cdsplit"
    return f"-reorder-blocks=ext-tsp -reorder-functions=cdsort {splitting} {moving} {strategy}".split()


def allow_stripped(workload: Workload) -> list[str]:
    return [] if workload.recipe.has_relocations else ["-allow-stripped"]


def record(workload: Workload, recorder: Command, log: Path) -> int:
    """Repeats the training run, and sets the frequency, so that there are about SAMPLES. Gives their number."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    workload.run(workload.original, "train")
    seconds = max(resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before, 0.01)
    repeats = math.ceil(SAMPLES / HIGHEST_FREQUENCY / seconds)
    frequency = round(SAMPLES / (repeats * seconds))
    loop = f'for run in $(seq {repeats}); do "$@" <train || exit; done'
    # Sampling slows the program, and by more than in proportion, so a full correction would overshoot.
    for _ in range(8):
        wrapper = [*recorder, "-F", str(frequency), "--", "sh", "-c", loop, "sh"]
        workload.run(workload.original, "train", wrapper, log=log)
        found = re.findall(rb"([\d,]+) (?:timer )?samples", log.read_bytes())
        if not found:
            raise Failure("the recorder did not say how many samples it took")
        count = max(int(found[-1].replace(b",", b"")), 1)
        if abs(count - SAMPLES) <= SAMPLES / 10:
            return count
        frequency = round(frequency * math.sqrt(SAMPLES / count))
    raise Failure(f"no recording had about {SAMPLES:,} samples; the last had {count:,}")


def given_profile(work: Path, name: str) -> Path:
    return work / name / "given.fdata"


def adopt_profile(work: Path, name: str, profile: Path) -> None:
    """Keeps a ready llvm-bolt profile for this run and later ones."""
    kept = given_profile(work, name)
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(run(["zstd", "-dcf"], stdin=profile))
