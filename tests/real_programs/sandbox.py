"""A folder in which a suite's commands run, without privileges."""

import contextlib
import ctypes
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from session import Failure, run

NOBODY = 65534
PR_SET_CHILD_SUBREAPER = 36
# Only for a hang: a busy machine must not reach it.
SECONDS_FOR_A_COMMAND = 3600


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir(parents=True)
        self.groups: set[int] = set()
        self.is_stopped = False
        # Or else the CPU time of a server that its starter never waits for would go uncounted.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))

    def hand_over(self) -> None:
        """Gives the files to the user who runs the commands."""
        if os.geteuid() == 0:
            self.folder.parent.chmod(0o711)
            run("chown", "-hR", f"{NOBODY}:{NOBODY}", self.folder)

    def run(
        self,
        *command: str | Path,
        cwd: Path,
        is_stuck: Callable[[int], bool] = lambda _: False,
        **variables: str | Path,
    ) -> str:
        """All that the command prints, whatever its status. `is_stuck` gets its process id each second."""
        if self.is_stopped:
            raise Failure("stopped")
        environment = {"PATH": "/usr/bin:/bin", "HOME": self.temporary, "TMPDIR": self.temporary, **variables}
        user: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        # A pipe would stay open for as long as any process that a test leaves behind.
        with tempfile.TemporaryFile() as log:
            files: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            child = subprocess.Popen(command, cwd=cwd, env=environment, process_group=0, **files, **user)
            self.groups.add(child.pid)
            try:
                for _ in range(SECONDS_FOR_A_COMMAND):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(1)
                    if child.returncode is not None or is_stuck(child.pid):
                        break
            finally:
                self.end(child.pid)
                child.wait()
                with contextlib.suppress(ChildProcessError):
                    while True:
                        os.waitpid(-child.pid, 0)
            log.seek(0)
            return log.read().decode(errors="replace")

    def end(self, group: int) -> None:
        self.groups.discard(group)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def stop(self) -> None:
        """Ctrl-C doesn't reach the commands, as each has its own process group."""
        self.is_stopped = True
        for group in list(self.groups):
            self.end(group)
