"""Shuffles, verifies, strips and verifies again the files of other toolchains."""

import hashlib
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from session import TEXT, Failure, Session, expect_same, run
from sweep import HARMLESS, is_linked_file
from toolchains import SOURCES, fetched

STRIPPERS = ["strip", "llvm-strip-22", "strip", "eu-strip"]
LOADER = "/lib64/ld-linux-x86-64.so.2"
# The runtimes and formats that docs/inputs.md names.
REFUSALS = re.compile(
    r"a Go program|already rewritten|holds no code|payload|checksum|language runtime|neither unwind|text relocations"
    r"|no section headers|2 GiB reach"
)
PASSED, FAILED = "verified, stripped and verified again", "FAILED"
# Each needs no other package, and reads and writes no file.
WHEEL_PROGRAMS = {
    "numpy": "import numpy as n; print(n.linalg.eigvalsh(n.sort(n.random.default_rng(1).random((40, 40)))))",
    "lxml": "from lxml import etree; print(etree.fromstring('<a>' + '<b>2</b>' * 99 + '</a>').xpath('sum(//b)'))",
    "pillow": "from PIL import Image; print(Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 50).rotate(9).tobytes())",
    "orjson": "import orjson; print(orjson.dumps(orjson.loads('[1.5, {\"a\": null}]') * 9))",
    "regex": "import regex; print(regex.findall(r'(?:work){e<=1}', open(0).read()))",
    "zstandard": "import zstandard; print(zstandard.compress(open(0, 'rb').read(), 19))",
    "pycryptodome": "from Crypto.Hash import SHA3_512; print(SHA3_512.new(open(0, 'rb').read()).hexdigest())",
}


def attempt(*command: str | Path) -> tuple[int, str]:
    result = subprocess.run(["timeout", "600", *command], capture_output=True, stdin=subprocess.DEVNULL)
    return result.returncode, result.stderr.decode(errors="replace").strip()


def loading(path: Path) -> tuple[int, str]:
    """How far the machine's loader gets in mapping the file and those that it needs. None of their code runs."""
    status, message = attempt(LOADER, "--list", path)
    return status, message.replace(str(path), "")


def try_file(session: Session, original: Path, copy: Path, stripper: str) -> tuple[str, str]:
    """Replaces `copy`, which has the content of `original`, in one step: others may need it. Gives the outcome, and any
    message."""
    rbolt, loaded = session.options.rbolt, loading(copy)
    whole, trial = (copy.with_name(f"{copy.name}.{ending}") for ending in ["whole", "trial"])
    status, message = attempt(rbolt, "-q", original, "-o", whole, "--shuffle", str(session.options.seed), "--threads=1")
    if status != 0:
        cause = REFUSALS.search(message)
        return (f"refused: {cause[0]}" if cause and status == 1 else FAILED), message
    if loading(whole) != loaded:
        return FAILED, f"the loader says {loading(whole)}, and of the input {loaded}"
    shutil.copy(whole, trial)
    stripped = attempt(stripper, trial)
    status, message = attempt(rbolt, "verify", original, trial)
    if stripped == (0, "") and status == 0 and loading(trial) == loaded:
        trial.replace(copy)
        whole.unlink()
        return PASSED, ""
    shutil.copy(original, trial)
    is_unharmed = attempt(stripper, trial) == (0, "") and loading(trial) == loaded
    whole.replace(copy)
    outcome = FAILED if is_unharmed else f"verified, but {stripper} fails on the input too"
    return outcome, f"{stripper}: {stripped[1]} {message}"


def programs(source: str, root: Path) -> dict[str, list[str | Path]]:
    """The commands that are run in a source's tree. Each reads the licence text, and writes to standard output."""
    found: dict[str, list[str | Path]] = {}
    if source == "manylinux":
        for name, code in WHEEL_PROGRAMS.items():
            found[name] = ["env", f"PYTHONPATH={root / name}", sys.executable, "-B", "-c", code]
    for base in [*root.glob("base"), *root.glob("*/base")]:
        libraries = base / "usr/lib/x86_64-linux-gnu"
        loader: list[str | Path] = [libraries / Path(LOADER).name, "--library-path", libraries]
        for name, arguments in HARMLESS.items():
            for path in [*base.glob(f"bin/{name}"), *base.glob(f"usr/bin/{name}")]:
                found[str(path.relative_to(root))] = [*loader * libraries.is_dir(), path, *arguments.split()]
    return found


def sweep_source(session: Session, source: str) -> Counter[str]:
    options, root, mirror = session.options, fetched(source), session.folder / source
    if attempt("cp", "-al", root, mirror)[0] != 0:
        run("cp", "-aT", "--remove-destination", root, mirror)
    size_limit = (options.megabytes or 32) * 2**20
    linked = (path for path in sorted(root.rglob("*")) if is_linked_file(path) and path.stat().st_size <= size_limit)
    files = list({hashlib.sha256(path.read_bytes()).digest(): path for path in linked}.values())
    random.Random(options.seed).shuffle(files)
    del files[options.files or len(files) :]

    def try_one(index: int, path: Path) -> tuple[str, str]:
        return try_file(session, path, mirror / path.relative_to(root), STRIPPERS[index % len(STRIPPERS)])

    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path, (outcome, message) in zip(files, pool.map(try_one, range(len(files)), files), strict=True):
            outcomes[outcome] += 1
            if outcome == FAILED:
                print(f"  {FAILED} {path}: {message[:400]}", flush=True)
    print(f"  {source}: {len(files):,} files, {outcomes[PASSED]:,} {PASSED}", flush=True)
    before, after = programs(source, root), programs(source, mirror)
    if before:
        results = [b"".join(run(*command, stdin=TEXT) for command in side.values()) for side in (before, after)]
        expect_same(f"{len(before)} programs", *results)
    shutil.rmtree(mirror)
    return outcomes


def foreign(session: Session) -> None:
    outcomes = sum((sweep_source(session, source) for source in session.options.sources or SOURCES), Counter[str]())
    for outcome, count in outcomes.most_common():
        print(f"  {count:7,}  {outcome}")
    if outcomes[FAILED] or not outcomes[PASSED]:
        raise Failure(f"{outcomes[FAILED]} of {outcomes.total():,} files failed")
