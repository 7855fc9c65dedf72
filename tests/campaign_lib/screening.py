"""Tries each option alone on a tiny program, so that one which can never work spoils no build."""

import hashlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from .architectures import Architecture
from .build import SUPPORT, Build, Target
from .corpus import probe
from .options import Option
from .process import PROJECT, output_of, run

# Clang only warns about the options of other targets and languages, and those that it takes for GCC's sake.
STRICT = {
    "gcc": (),
    "clang": (
        "-Werror=unused-command-line-argument",
        "-Werror=ignored-optimization-argument",
        "-Werror=option-ignored",
    ),
}
# gold starts soonest. A shared library links even without a run time that only a kernel has.
WAYS = (("pie", "gold"), ("no-pie", "bfd"), ("pie", "lld"), ("shared", "gold"))
# Only after these errors may another way of linking help.
LINK_MATTERS = ("linker command failed", "ld returned", "PIC", "-fpic", "PIE", "large' only allowed with")


@dataclass(frozen=True)
class Verdict:
    # Why no program with the option runs; empty if one does.
    obstacle: str
    builds: bool
    link: str = "pie"
    linker: str = "gold"


class Screen:
    def __init__(self, cache: Path, support: Path, architecture: Architecture) -> None:
        self.support, self.architecture = support, architecture
        versions = [output_of(*driver, "--version") for driver in architecture.drivers]
        inputs = [PROJECT / "tests/packages/campaign.txt", SUPPORT / "probe.c", SUPPORT / architecture.name / "hooks.s"]
        digest = hashlib.sha256(repr([versions, *map(Path.read_text, inputs), STRICT]).encode()).hexdigest()
        self.file = cache / f"options-{digest[:16]}.json"
        stored = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.verdicts = {key: Verdict(**fields) for key, fields in stored.items()}

    def save(self) -> None:
        draft = self.file.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({key: asdict(verdict) for key, verdict in self.verdicts.items()}))
        draft.rename(self.file)

    def verdict(self, option: Option) -> Verdict:
        key = " ".join([option.compiler, min(option.languages), *option.flags])
        if key not in self.verdicts:
            self.verdicts[key] = self.examine(option)
        return self.verdicts[key]

    def examine(self, option: Option) -> Verdict:
        language, failures = min(option.languages), []
        flags = ("-O2", *STRICT[option.compiler], *option.flags)
        for link, linker in WAYS:
            build = Build(
                probe(language), Target(self.architecture.name, option.compiler, language, link, linker), flags
            )
            with tempfile.TemporaryDirectory(prefix="rbolt-campaign-") as name:
                built = build.make(Path(name), self.support)
                if built.status or not (Path(name) / "app").is_file():
                    failures.append(Verdict(f"not built: {built.complaint}", builds=False))
                    if not any(words in built.errors for words in LINK_MATTERS):
                        break
                    continue
                ran = run(build.invocation("app", self.support), Path(name), seconds=2)
            if not ran.status:
                return Verdict("", True, link, linker)
            failures.append(Verdict(f"not run: {ran.complaint}", True, link, linker))
        return max(failures, key=lambda verdict: verdict.builds)
