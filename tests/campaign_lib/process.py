"""Runs commands within limits."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
LLVM = Path("/usr/lib/llvm-22/bin")
# Few variables, as the caller's could change what compilers and sanitizers do.
ENVIRONMENT = {"PATH": f"{os.environ['PATH']}:{LLVM}", "LC_ALL": "C", "COLUMNS": "2000"}
LARGEST_FILE = 1 << 28
interrupted = threading.Event()


class Failure(Exception):
    """The campaign itself can't go on."""


class Interrupted(Exception):
    pass


@dataclass(frozen=True)
class Result:
    status: int
    output: bytes
    errors: str
    seconds: float

    @property
    def behaviour(self) -> tuple[int, bytes]:
        return self.status, self.output

    @property
    def ending(self) -> str:
        if -self.status in tuple(signal.Signals):
            return f"killed by {signal.Signals(-self.status).name}"
        return f"status {self.status}"

    @property
    def complaint(self) -> str:
        lines = self.errors.strip().splitlines()
        telling = [line for line in lines if re.search("error|undefined|cannot|sorry", line, re.IGNORECASE)] or lines
        return re.sub(r"^.*(error|ld\.\w+): ", "", telling[0]).strip()[:300] if telling else self.ending


def say(message: str) -> None:
    print(f"campaign: {message}", file=sys.stderr, flush=True)


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def run(
    command: Sequence[str | Path], folder: Path, *, seconds: int = 30, variables: Mapping[str, str] | None = None
) -> Result:
    """The limit is on CPU time, so that a busy machine changes no outcome. A longer one ends a deadlock."""
    if interrupted.is_set():
        raise Interrupted
    environment = {**ENVIRONMENT, "TMPDIR": str(folder), **(variables or {})}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        # In a session of its own, as Ctrl-C would otherwise look like a crash.
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(child.pid, resource.RLIMIT_CPU, (seconds, seconds + 1))
            resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (LARGEST_FILE, LARGEST_FILE))
        watchdog = threading.Timer(10 * seconds, kill_group, [child.pid])
        watchdog.start()
        # Until the child is reaped, its number can't pass to another process.
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        watchdog.cancel()
        kill_group(child.pid)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        text = errors.read(1 << 16).decode(errors="replace")
        return Result(child.returncode, output.read(), text, usage.ru_utime + usage.ru_stime)


def output_of(*command: str | Path, folder: Path = Path("/"), seconds: int = 60) -> str:
    result = run(command, folder, seconds=seconds)
    if result.status:
        raise Failure(f"{command[0]} failed: {result.complaint}")
    return result.output.decode(errors="replace")
