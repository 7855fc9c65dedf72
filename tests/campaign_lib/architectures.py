"""The tools of each architecture: its compilers, the files that programs are linked with, and its emulator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .process import LLVM

Command = tuple[str, ...]


@dataclass(frozen=True)
class Architecture:
    name: str
    # What the names of GCC and binutils start with.
    prefix: str
    clang_flags: Command
    # Run in a copy of support/, after those that every architecture has.
    more_support: tuple[Command, ...]
    # A program that takes longer is dropped.
    slow_seconds: float
    # For each processor that is emulated, the command that runs a program on it. The first has every extension.
    emulators: Mapping[str, Command] = field(default_factory=dict)

    def driver(self, compiler: str, language: str = "c") -> Command:
        if compiler == "gcc":
            return (self.prefix + ("gcc-12" if language == "c" else "g++-12"),)
        return ("clang-22" if language == "c" else "clang++-22", *self.clang_flags)

    @property
    def drivers(self) -> list[Command]:
        return [self.driver(compiler, language) for compiler in ("gcc", "clang") for language in ("c", "c++")]

    @property
    def support_commands(self) -> list[Command]:
        return [
            (f"{self.prefix}as", f"{self.name}/hooks.s", "-o", "hooks.o"),
            (f"{self.prefix}ar", "rcs", "hooks.a", "hooks.o"),
            (*self.driver("gcc"), "launcher.c", "-o", "launcher"),
            *self.more_support,
        ]

    @property
    def tools(self) -> list[str]:
        binutils = [self.prefix + tool for tool in ("ld.bfd", "ld.gold", "nm")]
        return [*dict.fromkeys(command[0] for command in [*self.drivers, *self.emulators.values()]), *binutils]


def qemu(processor: str) -> Command:
    return ("qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu")


X86_64 = Architecture("x86-64", prefix="", clang_flags=(), more_support=(), slow_seconds=0.25)
AARCH64 = Architecture(
    "aarch64",
    prefix="aarch64-linux-gnu-",
    clang_flags=("--target=aarch64-linux-gnu",),
    more_support=(
        ("aarch64-linux-gnu-as", "aarch64/start.s", "-o", "start.o"),
        ("aarch64-linux-gnu-as", "aarch64/start.s", "--defsym", "SHARED=1", "-o", "start-shared.o"),
        # A cross GCC looks for these only in its own folders, and in those given with -B.
        ("ln", "-sf", f"{LLVM}/ld.lld", "/usr/bin/ld.mold", "."),
    ),
    slow_seconds=0.75,
    # QEMU's own way to sign pointers is much faster than Arm's. The Cortex-A53 has nothing beyond Armv8.0.
    emulators={"max": qemu("max,pauth-impdef=on"), "cortex-a53": qemu("cortex-a53")},
)
ARCHITECTURES = {architecture.name: architecture for architecture in (X86_64, AARCH64)}
