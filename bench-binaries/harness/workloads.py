"""The programs under test: what each needs, and how it is run."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .cache import Cache, fingerprint
from .process import Command, run

SOURCES = Path(__file__).resolve().parent.parent / "workloads"
RUN_LIMIT_SECONDS = 300
# A word of a variant that is for the program's environment, and not for the tool.
SETTING = re.compile(r"([A-Z][A-Z_]*)=(.*)")


@dataclass(frozen=True)
class Recipe:
    file: str
    packages: str
    arguments: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    driver: str = ""  # the program that loads `file`, if that is a library
    has_relocations: bool = True
    is_huge: bool = False  # llvm-bolt needs minutes and 21 GB to instrument it
    folding: str = "safe"  # llvm-bolt's -icf=all miscompiles CPython
    idle_arguments: str = ""  # for a run that does nothing, if an empty input is not enough


PYTHON = Recipe(
    "python",
    "libpython3.11-dev libexpat1-dev zlib1g-dev",
    "python_work.py",
    {"PYTHONHOME": "/usr", "PYTHONHASHSEED": "0"},
    idle_arguments="-",
)
RECIPES = {
    "clang": Recipe(
        "clang",
        "clang-22 lld-22 llvm-22-dev libclang-22-dev libpolly-22-dev libzstd-dev libxml2-dev libz3-dev zlib1g-dev",
        "-triple x86_64-pc-linux-gnu -std=c++20 -fgnuc-version=4.2.1 -fcxx-exceptions -fexceptions"
        " -O2 -emit-obj -w -x c++-cpp-output - -o -",
        is_huge=True,
        folding="all",
    ),
    "python": PYTHON,
    "python-pie": PYTHON,
    "sqlite": Recipe("sqlite", "libsqlite3-dev"),
    "cc1plus": Recipe(
        "cc1plus", "g++", "-quiet -fpreprocessed -std=c++20 -O2 -w -frandom-seed=0 - -o -", has_relocations=False
    ),
    "libz3": Recipe("libz3.so.4", "libz3-dev", driver="z3_main", has_relocations=False),
    "cbindgen": Recipe("cbindgen", "", "--quiet --lang c++ /dev/stdin"),
    "verilator": Recipe(
        "verilator",
        "verilator",
        "--xml-only --flatten -Wno-fatal -Wno-lint -Wno-style --top-module top --Mdir ."
        " --xml-output /dev/stdout /dev/stdin",
        {"VERILATOR_ROOT": "/usr/share/verilator"},
        has_relocations=False,
    ),
    "libr": Recipe(
        "libR.so", "r-base-core", "--vanilla --no-echo", {"R_HOME": "/usr/lib/R"}, driver="R", has_relocations=False
    ),
    "threads": Recipe("threads", ""),
}
THREADED = "threads"


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: Recipe
    folder: Path

    @property
    def original(self) -> Path:
        return self.folder / self.recipe.file

    def key(self, binary: Path) -> str:
        """Identifies all that a run of `binary` depends on."""
        inputs = [path for path in sorted(self.folder.iterdir()) if path.name not in (self.recipe.file, "step.json")]
        return fingerprint(binary, self.recipe.arguments, str(self.recipe.environment), *inputs)

    def with_settings(self, label: str) -> "Workload":
        """The same work, in the environment of the variant with this label."""
        settings = {found[1]: found[2] for word in shlex.split(label) if (found := SETTING.fullmatch(word))}
        return replace(self, recipe=replace(self.recipe, environment={**self.recipe.environment, **settings}))

    def invocation(self, binary: Path, is_idle: bool = False) -> tuple[Command, dict[str, str]]:
        """The command and the environment that run `binary` in place of the original."""
        # The caller's environment stays out, so that counts repeat.
        environment = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", **self.recipe.environment}
        program = binary
        if self.recipe.driver:
            program = self.folder / self.recipe.driver
            environment["LD_LIBRARY_PATH"] = str(binary.parent)
        arguments = (is_idle and self.recipe.idle_arguments) or self.recipe.arguments
        return [program, *arguments.split()], environment

    def run(
        self,
        binary: Path,
        given: str = "test",
        wrapper: Command = (),
        limit: int = RUN_LIMIT_SECONDS,
        log: Path | None = None,
    ) -> bytes:
        """Runs `binary` in place of the original on the input `given`, and gives its output."""
        command, environment = self.invocation(binary)
        return run(
            [*wrapper, *command],
            who=Path(wrapper[0]).name if wrapper else "the program",
            stdin=self.folder / given,
            folder=self.folder,
            environment=environment,
            limit=limit,
            log=log,
        )


def build(name: str, cache: Cache) -> Workload:
    def make(folder: Path) -> dict[str, float]:
        run([SOURCES / "build", folder, name], who=f"building {name}", log=folder.parent / "build.log")
        return {}

    return Workload(name, RECIPES[name], cache.step("build", f"{name}/built", fingerprint(name), make).folder)
