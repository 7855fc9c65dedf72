"""Runs commands, and turns their failures into one line for the tables."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

Value = TypeVar("Value")
Command = Sequence[str | Path]
LLVM = Path("/usr/lib/llvm-22/bin")


class Failure(Exception):
    """Why a figure is missing. It becomes a note under the tables, and the race goes on."""


def attempt(action: Callable[..., Value], *arguments: object) -> Value | Failure:
    try:
        return action(*arguments)
    except Failure as failure:
        return failure


def say(message: str) -> None:
    print(f"race: {message}", file=sys.stderr, flush=True)


def run(
    command: Command,
    *,
    who: str = "",
    stdin: Path = Path(os.devnull),
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    limit: float | None = None,
    log: Path | None = None,
) -> bytes:
    """Gives the command's standard output. `who` names it in a failure."""
    who = who or Path(command[0]).name
    try:
        with stdin.open("rb") as source:
            done = subprocess.run(
                command, stdin=source, capture_output=True, cwd=folder, env=environment, timeout=limit, check=False
            )
    except subprocess.TimeoutExpired:
        raise Failure(f"{who} did not finish in {limit} s") from None
    except OSError as error:
        raise Failure(f"{who} did not start: {error.strerror}") from None
    if log:
        log.write_bytes(shlex.join(map(str, command)).encode() + b"\n" + done.stdout + done.stderr)
    if done.returncode:
        raise Failure(f"{who} {describe_exit(done.returncode)}{complaint(done.stderr)}")
    return done.stdout


def describe_exit(status: int) -> str:
    # A wrapper such as time(1) reports its child's signal as 128 + N.
    number = -status if status < 0 else status - 128
    if 0 < number < signal.SIGRTMIN - 2:
        return f"was killed by {signal.Signals(number).name}"
    return f"exited with status {status}"


def complaint(errors: bytes) -> str:
    lines = errors.decode(errors="replace").strip().splitlines()
    telling = [line for line in lines if "error" in line.lower()] or lines[-1:]
    return f": {telling[0].strip()[:200]}" if telling else ""


def run_tool(command: Command, log: Path) -> dict[str, float]:
    """Gives the wall time, CPU time and peak memory of a command."""
    # A child of this process would start with Python's memory as its peak; one of time(1) does not.
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        run(["/usr/bin/time", "-f", "%U %S %M", "-o", usage.name, *command], who=Path(command[0]).name, log=log)
        seconds = time.perf_counter() - start
        user, system, kibibytes = map(float, usage.read().split())
    return {"seconds": seconds, "cpu_seconds": user + system, "peak_bytes": kibibytes * 1024}


def install_packages(wanted: Iterable[str]) -> None:
    listing = run(["dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n"]).decode()
    missing = sorted({name for name in wanted if f"{name} installed" not in listing.splitlines()})
    if not missing:
        return
    say(f"installing Debian packages: {' '.join(missing)}")
    apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
    run([*apt, "update"])
    run([*apt, "install", "-y", "--no-install-recommends", *missing])
