"""A program, a way to build it, and the commands that do so."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .process import Result, run

SUPPORT = Path(__file__).resolve().parent / "support"
DRIVERS = {("gcc", "c"): "gcc-12", ("gcc", "c++"): "g++-12", ("clang", "c"): "clang-22", ("clang", "c++"): "clang++-22"}
SUFFIXES = {"c": ".c", "c++": ".cpp"}
LINKS = {
    "pie": ("-fPIE", "-pie"),
    "no-pie": ("-fno-pic", "-no-pie"),
    "static": ("-fno-pic", "-static"),
    "static-pie": ("-fPIE", "-static-pie"),
    "shared": ("-fPIC", "-shared"),
}
EVIDENCE = {"relocs": ("-Wl,--emit-relocs",), "symbols": (), "stripped": ("-s",)}
# Run in a folder that has the files of SUPPORT.
SUPPORT_COMMANDS = (
    ("as", "hooks.s", "-o", "hooks.o"),
    ("ar", "rcs", "hooks.a", "hooks.o"),
    ("as", "ballast.s", "-o", "ballast.o"),
    ("gcc-12", "launcher.c", "-o", "launcher"),
)


@dataclass(frozen=True)
class Part:
    """Text for some of a program's files. A program that has several works without any of them."""

    name: str
    texts: Mapping[str, str]
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    corpus: str
    language: str
    parts: tuple[Part, ...]
    # What comes before the parts in a file, and after them.
    heads: Mapping[str, str] = field(default_factory=dict)
    tails: Mapping[str, str] = field(default_factory=dict)
    # With any argument it runs only some of its code.
    trains: bool = False

    @property
    def name(self) -> str:
        return f"{self.corpus}/{'+'.join(part.name for part in self.parts)}"

    @property
    def flags(self) -> list[str]:
        return [flag for part in self.parts for flag in part.flags]

    def files(self) -> dict[str, str]:
        names = dict.fromkeys(name for part in self.parts for name in part.texts)
        bodies = {name: "".join(part.texts.get(name, "") for part in self.parts) for name in names}
        return {name: self.heads.get(name, "") + body + self.tails.get(name, "") for name, body in bodies.items()}


@dataclass(frozen=True)
class Target:
    """The axes that a program may have to suit."""

    compiler: str
    language: str = "c"
    link: str = "pie"
    linker: str = "bfd"
    evidence: str = "symbols"


@dataclass(frozen=True)
class Build:
    program: Program
    target: Target
    flags: tuple[str, ...]
    # Link with the cold code that makes rbolt leave blocks in their old bodies.
    ballast: bool = False
    # False if its flags are known to make programs that can't run here.
    may_run: bool = True

    def command(self, support: Path) -> list[str]:
        target = self.target
        return [
            DRIVERS[target.compiler, self.program.language],
            *LINKS[target.link],
            f"-fuse-ld={target.linker}",
            *EVIDENCE[target.evidence],
            *self.flags,
            *self.program.flags,
            *self.program.files(),
            *[str(support / "ballast.o")] * self.ballast,
            str(support / "hooks.a"),
            *("-lm", "-o", "app"),
        ]

    def write(self, folder: Path) -> None:
        for name, text in self.program.files().items():
            (folder / name).write_text(text, encoding="latin-1")

    def make(self, folder: Path, support: Path) -> Result:
        self.write(folder)
        return run(self.command(support), folder, seconds=5)

    def invocation(self, file: str, support: Path) -> list[str]:
        return [f"{support}/launcher"] * (self.target.link == "shared") + [f"./{file}"]

    def __str__(self) -> str:
        target = self.target
        axes = [target.compiler, target.link, target.linker, target.evidence] + ["ballast"] * self.ballast
        return f"{self.program.name} ({' '.join([*axes, *self.flags])})"
