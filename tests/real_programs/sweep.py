"""Shuffles and verifies many of this machine's files."""

import os
import random
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from session import TEXT, Failure, Session, run

# The only programs of the sweep that are run: each reads the licence text, and writes to standard output.
HARMLESS = {
    "base64": "", "bzip2": "-c", "cksum": "", "cut": "-c3-40", "fmt": "", "fold": "-w31", "grep": "-Ei w[a-z]+k",
    "gzip": "-cn", "mawk": "{n+=NF}END{print(n)}", "md5sum": "", "nl": "", "od": "-c", "perl": "-pe s/(\\w+)/\\U$1/g",
    "sed": "s/e\\+/E/g", "sha512sum": "", "sort": "-f", "tac": "", "tr": "a-z A-Z", "uniq": "-c", "wc": "",
    "xz": "-c", "zstd": "-c",
}  # fmt: skip
SWEEP_FOLDERS = ["/usr/bin", "/usr/sbin", "/usr/libexec", "/usr/lib"]
# What rbolt rightly refuses among a system's files. Any other error fails the sweep.
REFUSALS = re.compile(r"a Go program|already rewritten|holds no code|payload|checksum|language runtime|neither unwind")
LEFT_ALONE_LIMIT = 0.01
# The sample depends on what is installed, and a library such as libglvnd's is rightly left alone nearly whole.
LEFT_ALONE_COUNTED_PER_FILE = 20


def is_linked_file(path: Path, machine: bytes = b">") -> bool:
    """Whether it is an executable or a shared library for the machine with this number, by default x86-64."""
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        header = file.read(20)
    return header.startswith(b"\x7fELF\2") and header[16:] in (b"\2\0%b\0" % machine, b"\3\0%b\0" % machine)


def linked_files(size_limit: int) -> Iterator[Path]:
    for top in SWEEP_FOLDERS:
        for path in sorted(Path(top).rglob("*")):
            if is_linked_file(path) and path.stat().st_size <= size_limit and not path.is_relative_to("/usr/lib/debug"):
                yield path


def sweep(session: Session) -> None:
    options = session.options
    harmless = [path for name in HARMLESS if (path := Path("/usr/bin", name)).is_file()]
    size_limit = int((options.megabytes or (0.5 if options.quick else 8)) * 2**20)
    others = [path for path in linked_files(size_limit) if path not in harmless]
    random.Random(options.seed).shuffle(others)
    sweep_files(session, (harmless + others)[: options.files or (60 if options.quick else 600)], harmless)


def sweep_files(session: Session, files: list[Path], harmless: list[Path]) -> None:
    def try_file(index: int, path: Path) -> dict[str, Any] | Failure:
        try:
            copy, report = session.shuffle(path, f"{index}/{path.name}")
            if path in harmless:
                arguments = HARMLESS[path.name].split()
                if run(path, *arguments, stdin=TEXT) != run(copy, *arguments, stdin=TEXT):
                    raise Failure(f"{path} gives another output")
            return {"summary": report["summary"], "left_alone": report["left_alone"]}
        except Failure as failure:
            return failure
        finally:
            shutil.rmtree(session.folder / str(index))

    total, counted, failures = 0, 0, 0
    reasons: dict[str, Counter[str]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path, result in zip(files, pool.map(try_file, range(len(files)), files), strict=True):
            if isinstance(result, Failure):
                is_refusal = "status 1:" in str(result) and REFUSALS.search(str(result))
                print(f"  {'refused' if is_refusal else 'FAILED'} {path}: {str(result).split(': ', 1)[-1]}")
                failures += not is_refusal
                continue
            total += result["summary"]["functions_total"]
            counted += min(len(result["left_alone"]), LEFT_ALONE_COUNTED_PER_FILE)
            for function in result["left_alone"]:
                reasons.setdefault(function["explanation"], Counter())[path.name] += 1

    left = sum(counts.total() for counts in reasons.values())
    print(f"  {len(files)} files, {len(harmless)} of them run; {1 - left / total:.3%} of {total:,} functions moved")
    for reason, counts in sorted(reasons.items(), key=lambda item: -item[1].total()):
        worst = ", ".join(f"{name} {count}" for name, count in counts.most_common(3))
        print(f"  {counts.total():7,} {counts.total() / total:7.3%}  {reason} ({worst})")
    if failures or counted > LEFT_ALONE_LIMIT * total:
        raise Failure(f"{failures} files failed, and {left / total:.2%} of the functions were left alone")
