"""Builds real programs, optimizes them with rbolt and with llvm-bolt 22, and prints the figures as Markdown."""

import argparse
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from .cache import KINDS, Cache
from .contest import Contest
from .measure import MODELS
from .process import Failure, install_packages, run, say
from .tools import BASES, Tools, Variant, adopt_profile
from .workloads import RECIPES, THREADED, build

PROJECT = Path(__file__).resolve().parents[2]
USUAL = ("output", "tool", "size", *MODELS, "time")
OPTIMIZED = (*USUAL, "turns", "start")
INSTRUMENTED = ("instrument", "slowdown")
PACKAGES = "gcc libc6-dev time zstd llvm-22 bolt-22 libbolt-22-dev linux-perf pkgconf valgrind"


def known(choices: Collection[str], word: str) -> str:
    if word not in choices:
        raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
    return word


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    return lambda text: [known(choices, word) for word in text.split(",")]


def variant_list(text: str) -> list[Variant]:
    commands = [shlex.split(item) or [""] for item in text.split(",")]
    return list(dict.fromkeys(Variant(known(BASES, base), tuple(flags)) for base, *flags in commands))


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file")
    return Path(text).resolve()


def ready_profile(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    return known(RECIPES, name), existing_file(file)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="race",
        description=__doc__,
        epilog="variants:\n" + "\n".join(f"  {base:16}{meaning}" for base, meaning in BASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    real = [name for name in RECIPES if name != THREADED]
    add(
        "names",
        nargs="*",
        metavar="WORKLOAD",
        type=lambda word: known(RECIPES, word),
        default=real,
        help=f"default: {' '.join(real)}",
    )
    add("--work", metavar="DIR", type=Path, default=PROJECT / "bench-binaries/work", help="where all files go")
    add("--rbolt", metavar="PATH", type=existing_file, help="default: a release build of this tree")
    add(
        "--measure",
        metavar="LIST",
        type=list_of(OPTIMIZED + INSTRUMENTED),
        default=USUAL,
        help=f"of {','.join(USUAL)} (the default) and turns,start,{','.join(INSTRUMENTED)}",
    )
    add(
        "--variants",
        metavar="LIST",
        type=variant_list,
        default="bolt,bolt-2way,rbolt,rbolt-own",
        help="each may have flags, as in 'bolt -hugify,rbolt-own --hugify' (default: %(default)s)",
    )
    add(
        "--profile",
        metavar="WORKLOAD=FILE",
        type=ready_profile,
        action="append",
        default=[],
        help="a ready llvm-bolt profile, kept for later runs",
    )
    add("--instrument-clang", action="store_true", help="let llvm-bolt instrument Clang: minutes, and 21 GB")
    add("--rounds", metavar="N", type=positive, help="timed runs of each program (default: 30; for slowdown, 6)")
    add("--jobs", metavar="N", type=positive, default=2, help="simulations at once (default: 2)")
    add("--redo", metavar="LIST", type=list_of(KINDS), default=[], help=f"ignore the cached {','.join(KINDS)}")
    add("--fresh", action="store_true", help="ignore all that is cached, but for the built workloads")
    return parser.parse_args()


def build_rbolt() -> Path:
    say("building rbolt")
    messages = run(["cargo", "build", "--release", "--bin", "rbolt", "--message-format=json"], folder=PROJECT)
    return next(Path(file) for line in messages.splitlines() if (file := json.loads(line).get("executable")))


def describe(contest: Contest, variants: Sequence[Variant]) -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    print(f"{model}, {len(os.sched_getaffinity(0))} cores.\n")
    for base in dict.fromkeys(variant.base for variant in variants):
        print(f"- `{base}`: {BASES[base]}")
    if any(variant.base in ("bolt", "bolt-2way", "rbolt") for variant in variants):
        for name, workload in contest.workloads.items():
            if remark := contest.tools.profile_remark(workload):
                print(f"- {name}: {remark}")
    print()


def race(options: argparse.Namespace, work: Path) -> int:
    names = list(dict.fromkeys(options.names + [THREADED] * ("slowdown" in options.measure)))
    install_packages(" ".join([PACKAGES, *(RECIPES[name].packages for name in names)]).split())
    for name, profile in options.profile:
        adopt_profile(work, name, profile)
    # A copy, so that a build meanwhile can't change rbolt in mid-race.
    rbolt = work / "rbolt"
    if not all(variant.is_peer for variant in options.variants):
        copy = rbolt.with_suffix(f".{os.getpid()}")
        shutil.copy(options.rbolt or build_rbolt(), copy)
        copy.rename(rbolt)
    redo = set(KINDS if options.fresh else options.redo)
    if {"tool", "instrument"} & set(options.measure):
        redo.add("rbolt")
    tools = Tools(Cache(work, redo), rbolt, options.instrument_clang)
    contest = Contest(tools, {name: build(name, tools.cache) for name in names}, options.jobs, options.rounds or 30)
    describe(contest, options.variants)
    if set(OPTIMIZED) & set(options.measure):
        contest.optimization(options.names, options.variants, options.measure)
    if set(INSTRUMENTED) & set(options.measure):
        contest.instrumentation(options.variants, options.measure, options.rounds or 6)
    contest.report.finish()
    return int(contest.rbolt_failed)


def main() -> int:
    options = parse_arguments()
    work = options.work.resolve()
    try:
        work.mkdir(parents=True, exist_ok=True)
        return race(options, work)
    except (Failure, OSError) as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
