"""Keeps slow, repeatable steps. Each has a folder, and is redone when what it depends on changes."""

import functools
import hashlib
import json
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from .process import Failure, say

VERSION = 1
KINDS = ("bolt-profile", "own-profile", "samples", "bolt", "rbolt", "counts", "copies")
Maker = Callable[[Path], dict[str, float]]


@functools.cache
def _hash_file(path: Path, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: str | Path) -> str:
    """Hashes strings, and the contents of files and folders."""
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        elif part.is_dir():
            texts.append(fingerprint(*sorted(part.iterdir())))
        else:
            texts.append(_hash_file(part, part.stat().st_mtime_ns))
    return hashlib.sha256(json.dumps([VERSION, *texts]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Step:
    folder: Path
    figures: dict[str, float]
    from_earlier_run: bool


class Cache:
    def __init__(self, work: Path, redo: Collection[str]) -> None:
        self.work = work
        self.redo = redo
        self.made: set[Path] = set()
        self.locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)

    def step(self, kind: str, name: str, key: str, make: Maker, keep_failure: bool = False) -> Step:
        """Has `make` fill the emptied folder `name`, unless it did so for the same key."""
        folder = self.work / name
        stamp = folder / "step.json"
        with self.locks[folder]:
            record = json.loads(stamp.read_text()) if stamp.exists() else {}
            is_stale = kind in self.redo or ("failure" in record and not keep_failure)
            if record.get("key") != key or (is_stale and folder not in self.made):
                if kind != "copies":
                    say(f"making {name}")
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                try:
                    record = {"version": VERSION, "key": key, "figures": make(folder)}
                except Failure as failure:
                    record = {"version": VERSION, "key": key, "failure": str(failure)}
                unfinished = stamp.with_suffix(".part")
                unfinished.write_text(json.dumps(record))
                unfinished.rename(stamp)
                self.made.add(folder)
        if "failure" in record:
            raise Failure(record["failure"])
        return Step(folder, record["figures"], folder not in self.made)
