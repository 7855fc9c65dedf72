"""What every part needs: running commands, and shuffling copies."""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[2]
TEXT = Path("/usr/share/common-licenses/GPL-3")


class Failure(Exception):
    pass


def run(
    *command: str | Path,
    env: Mapping[str, str | Path] | None = None,
    stdin: Path | None = None,
    cwd: Path | None = None,
) -> bytes:
    """The standard output of a command, which must succeed."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    given = stdin.read_bytes() if stdin else b""
    result = subprocess.run(command, input=given, capture_output=True, env=environment, cwd=cwd)
    if result.returncode != 0:
        output = (result.stdout[-2000:] + result.stderr[-2000:]).decode(errors="replace").strip()
        raise Failure(f"{' '.join(map(str, command))} ended with status {result.returncode}: {output}")
    return result.stdout


def install(*packages: str) -> None:
    subprocess.run([str(PROJECT / "tests/install-packages"), *packages], check=True)


def expect_same(what: str, original: bytes, shuffled: bytes) -> None:
    if not original or original != shuffled:
        raise Failure(f"{what}: the outputs differ, or are empty")
    print(f"  {what}: the same {len(original):,} bytes")


@dataclass
class Session:
    options: argparse.Namespace
    folder: Path

    def shuffle(self, original: Path, name: str) -> tuple[Path, Any]:
        """A shuffled copy, and rbolt's report on it."""
        copy, report = self.folder / name, self.folder / f"{name}.json"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, copy)
        seed = str(self.options.seed)
        run("timeout", "600", self.options.rbolt, copy, "-o", copy, "--shuffle", seed, f"--report={report}")
        return copy, json.loads(report.read_text())

    def shuffled(self, original: Path, name: str) -> Path:
        copy, report = self.shuffle(original, name)
        summary = report["summary"]
        print(f"  {original}: {summary['functions_optimized']:,} of {summary['functions_total']:,} functions moved")
        return copy
