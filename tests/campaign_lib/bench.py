"""What all jobs share: rbolt, the corpus, the verdicts on options, and the files that programs are linked with."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .build import SUPPORT, SUPPORT_COMMANDS, Build
from .corpus import Corpus
from .process import output_of
from .screening import Screen
from .trial import Subject


def build_support(cache: Path) -> Path:
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SUPPORT.iterdir()))).hexdigest()
    folder = cache / f"support-{digest[:16]}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(shutil.copytree(SUPPORT, Path(scratch) / "support"))
            for command in SUPPORT_COMMANDS:
                output_of(*command, folder=draft)
            draft.rename(folder)
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rbolt-campaign-") as name:
        yield Path(name)


class Bench:
    def __init__(self, rbolt: Path, cache: Path, corpora: list[str]) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.rbolt = rbolt
        self.support = build_support(cache)
        self.corpus = Corpus(cache, corpora)
        self.screen = Screen(cache, self.support)

    @contextmanager
    def subject(self, build: Build) -> Iterator[Subject]:
        with scratch_folder() as folder:
            yield Subject(build, folder, self.rbolt, self.support)
