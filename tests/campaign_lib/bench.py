"""What all jobs share: rbolt, the corpus, the verdicts on options, and the files that programs are linked with."""

import hashlib
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .architectures import AARCH64, Architecture
from .build import BTI_LINKERS, SUPPORT, Build, Target
from .corpus import Corpus, single
from .process import Failure, output_of, run
from .screening import Screen
from .trial import Subject


def check_enforcement(support: Path) -> None:
    """Builds with the BTI property would prove nothing if a call to an unmarked place survived in them."""
    program = single("check", "unmarked", "c", (SUPPORT / "aarch64/unmarked.c").read_text(), [])
    for linker in BTI_LINKERS:
        for link in ("pie", "no-pie", "shared"):
            build = Build(program, Target(AARCH64.name, "gcc", link=link, linker=linker, protection="standard"), ())
            with scratch_folder() as folder:
                built = build.make(folder, support)
                result = built if built.status else run(build.invocation("app", support), folder)
            if result.behaviour != (-signal.SIGILL, b"marked\n"):
                raise Failure(f"BTI is not enforced in {build}: {result.complaint}")


def build_support(cache: Path, architecture: Architecture) -> Path:
    sources = [path.read_bytes() for path in sorted(SUPPORT.rglob("*")) if path.is_file()]
    digest = hashlib.sha256(repr([sources, architecture]).encode()).hexdigest()
    folder = cache / f"support-{digest[:16]}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(shutil.copytree(SUPPORT, Path(scratch) / "support"))
            for command in architecture.support_commands:
                output_of(*command, folder=draft)
            if architecture is AARCH64:
                check_enforcement(draft)
            draft.rename(folder)
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rbolt-campaign-") as name:
        yield Path(name)


class Bench:
    def __init__(self, rbolt: Path, cache: Path, corpora: list[str], architecture: Architecture) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.rbolt = rbolt
        self.support = build_support(cache, architecture)
        self.corpus = Corpus(cache, corpora)
        self.screen = Screen(cache, self.support, architecture)

    @contextmanager
    def subject(self, build: Build) -> Iterator[Subject]:
        with scratch_folder() as folder:
            yield Subject(build, folder, self.rbolt, self.support)
