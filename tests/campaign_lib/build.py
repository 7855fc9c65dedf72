"""A program, a way to build it, and the commands that do so."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .architectures import AARCH64, ARCHITECTURES, Architecture
from .process import Result, run

SUPPORT = Path(__file__).resolve().parent / "support"
SUFFIXES = {"c": ".c", "c++": ".cpp"}
LINKS = {
    "pie": ("-fPIE", "-pie"),
    "no-pie": ("-fno-pic", "-no-pie"),
    "static": ("-fno-pic", "-static"),
    "static-pie": ("-fPIE", "-static-pie"),
    "shared": ("-fPIC", "-shared"),
}
EVIDENCE = {"relocs": ("-Wl,--emit-relocs",), "symbols": (), "stripped": ("-s",)}
# The values of -mbranch-protection that mark indirect branches' targets, and the linkers that then mark the file.
WITH_BTI = ("bti", "standard")
BTI_LINKERS = ("bfd", "lld")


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

    architecture: str
    compiler: str
    language: str = "c"
    link: str = "pie"
    linker: str = "bfd"
    evidence: str = "symbols"
    # The value of -mbranch-protection, and the processor that is emulated. Both are empty on x86-64.
    protection: str = ""
    processor: str = ""

    @property
    def tools(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

    @property
    def has_bti_property(self) -> bool:
        """A static file can't have it, as Debian 12's C library has no landing pads."""
        return self.protection in WITH_BTI and self.linker in BTI_LINKERS and not self.link.startswith("static")

    def flags(self, support: Path) -> list[str]:
        flags = [*LINKS[self.link], f"-fuse-ld={self.linker}", *EVIDENCE[self.evidence]]
        if self.tools is AARCH64:
            flags += [f"-B{support}", f"-mbranch-protection={self.protection or 'none'}"]
        if self.has_bti_property:
            start = support / ("start-shared.o" if self.link == "shared" else "start.o")
            flags += ["-Wl,-z,force-bti", "-nostartfiles", str(start)]
        return flags


@dataclass(frozen=True)
class Build:
    program: Program
    target: Target
    flags: tuple[str, ...]
    # False if its flags are known to make programs that can't run here.
    may_run: bool = True

    def command(self, support: Path) -> list[str]:
        return [
            *self.target.tools.driver(self.target.compiler, self.program.language),
            *self.target.flags(support),
            *self.flags,
            *self.program.flags,
            *self.program.files(),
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
        emulators = self.target.tools.emulators
        emulator = emulators[self.target.processor or next(iter(emulators))] if emulators else ()
        return [*emulator, *[f"{support}/launcher"] * (self.target.link == "shared"), f"./{file}"]

    def __str__(self) -> str:
        target = self.target
        axes = [target.compiler, target.link, target.linker, target.evidence, target.protection, target.processor]
        words = [*filter(None, axes), *self.flags]
        return f"{self.program.name} ({' '.join(words)})"
