"""Optimizes the race's workloads as built for AArch64, and counts their instructions and misses under QEMU."""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from .__main__ import PROJECT, build_rbolt, known
from .process import LLVM, Command, Failure, install_packages, run, run_tool, say
from .workloads import RECIPES, SOURCES

PACKAGES = {
    "python": "libpython3.11-dev libexpat1-dev zlib1g-dev",
    "sqlite": "libsqlite3-dev",
    "cc1plus": "g++-12",
}
# Its CDSplit needs the compact code model here, and it folds safely only on x86-64.
PEER_FLAGS = "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh"
PEERS = {"bolt-2way": PEER_FLAGS, "bolt": f"{PEER_FLAGS} -split-strategy=cdsplit --compact-code-model"}


@dataclass(frozen=True)
class Counts:
    output: bytes
    instructions: int
    misses: int
    # The instructions of the input's own code, new and old.
    new: int
    old: int


@dataclass(frozen=True)
class Bench:
    name: str
    work: Path
    rbolt: Path

    @property
    def folder(self) -> Path:
        return self.work / self.name

    def build(self) -> None:
        root, libraries = self.work / "root", self.work / "root/usr/lib/aarch64-linux-gnu"
        run([PROJECT / "tests/arm64-root", root, *PACKAGES[self.name].split()])
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        link: Command = ["aarch64-linux-gnu-gcc", "-O2", "-Wl,--emit-relocs,-znow", "-o", "original"]
        if self.name == "sqlite":
            sources: Command = [f"-idirafter{root}/usr/include", SOURCES / "sqlite_main.c"]
            run([*link, *sources, libraries / "libsqlite3.a", "-lm"], folder=self.folder)
            for given, arguments in {"train": ["1", "40000"], "test": ["2", "20000"]}.items():
                (self.folder / given).write_bytes(run(["python3", SOURCES / "sqlite_input.py", *arguments]))
        elif self.name == "python":
            main = "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"
            for file, text in {"main.c": main, "train": "c\n", "test": "s\n"}.items():
                (self.folder / file).write_text(text)
            shutil.copy(SOURCES / "python_work.py", self.folder)
            archive = root / "usr/lib/python3.11/config-3.11-aarch64-linux-gnu/libpython3.11.a"
            whole: Command = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive,-E"]
            others = [libraries / "libexpat.a", libraries / "libz.a"]
            run([*link, "-no-pie", "main.c", *whole, *others, "-lm"], folder=self.folder)
        else:
            shutil.copy(root / "usr/lib/gcc/aarch64-linux-gnu/12/cc1plus", self.folder / "original")
            for given in ["train", "test"]:
                source = SOURCES / f"compiler_{given}.cpp"
                run(["aarch64-linux-gnu-g++", "-std=c++20", "-E", "-P", source, "-o", self.folder / given])
        run([LLVM / "llvm-strip", "original", "-o", "stripped"], folder=self.folder)
        # Python compiles its modules on their first use, which must not be counted.
        if self.name == "python":
            self.run("stripped", "test")

    def run(self, file: str, given: str, *options: str) -> bytes:
        recipe, root = RECIPES[self.name], self.work / "root"
        environment = {**recipe.environment, "PYTHONHOME": f"{root}/usr", "PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
        qemu: Command = ["qemu-aarch64", "-cpu", "neoverse-n1", "-seed", "0", "-0", self.name, "-L", root, *options]
        command = [*qemu, file, *recipe.arguments.split()]
        return run(command, who=file, stdin=self.folder / given, folder=self.folder, environment=environment)

    def count(self, file: str) -> Counts:
        counts = self.folder / "counts"
        counts.unlink(missing_ok=True)
        output = self.run(file, "test", "-plugin", f"{self.work}/plugin.so,out={counts}")
        instructions, _, misses, _, new, old = map(int, counts.read_text().split())
        return Counts(output, instructions, misses, new, old)

    def optimize(self, tool: Path, file: str, output: str, *options: str) -> float:
        command: Command = [tool, self.folder / file, "-o", self.folder / output, *options]
        return run_tool(command, self.folder / f"{output}.log")["seconds"]

    def row(self) -> str:
        if not (self.folder / "stripped").exists():
            self.build()
        profile, original = self.folder / "profile", self.count("stripped")
        shutil.rmtree(profile, ignore_errors=True)
        run([self.rbolt, "instrument", "stripped", "-o", "counting", "--profile-dir", profile], folder=self.folder)
        self.run("counting", "train")
        seconds = {"rbolt": self.optimize(self.rbolt, "stripped", "rbolt", f"--data={profile}")}
        if RECIPES[self.name].has_relocations:
            fdata = self.folder / "profile.fdata"
            run([self.rbolt, "profile", "convert", profile, "--binary", self.folder / "original", "-o", fdata])
            seconds["rbolt-linked"] = self.optimize(self.rbolt, "original", "rbolt-linked", f"--data={profile}")
            for name, flags in PEERS.items():
                seconds[name] = self.optimize(LLVM / "llvm-bolt", "original", name, f"--data={fdata}", *flags.split())
        counts = {name: self.count(name) for name in [*seconds, "counting"]}
        if wrong := [name for name, it in counts.items() if it.output != original.output]:
            raise Failure(f"the results of {', '.join(wrong)} differ from the original's")
        own, names = counts["rbolt"], ["rbolt", "rbolt-linked", *PEERS]
        cells = [f"{own.new / (own.new + own.old):.2%}"]
        cells += [f"{counts[name].misses / original.misses:.3f}" if name in counts else "" for name in names]
        cells += [f"{seconds[name]:.2f} s" if name in seconds else "" for name in names[1:3]]
        cells.append(f"{counts['counting'].instructions / original.instructions:.2f}")
        return f"| {self.name} | {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="arm64", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=lambda word: known(PACKAGES, word), help=f"default: {' '.join(PACKAGES)}")
    add("--work", metavar="DIR", type=Path, default=PROJECT / "bench-binaries/work/arm64")
    add("--rbolt", metavar="PATH", type=Path, help="default: a release build of this tree")
    options = parser.parse_args()
    work = options.work.resolve()
    try:
        install_packages(["bolt-22", "g++-aarch64-linux-gnu", "qemu-user", "time"])
        rbolt = (options.rbolt or build_rbolt()).resolve()
        work.mkdir(parents=True, exist_ok=True)
        run(["cc", "-O2", "-shared", "-fPIC", PROJECT / "bench-binaries/arm64-misses.c", "-o", work / "plugin.so"])
        misses = "L1i misses: rbolt, stripped | With relocations | llvm-bolt, two-way | With CDSplit"
        print(f"| Program | Run from new code | {misses} | Time: rbolt | Two-way | Instructions, instrumented |")
        print(f"|---|{'--:|' * 8}")
        for name in options.names or PACKAGES:
            print(Bench(name, work, rbolt).row(), flush=True)
    except Failure as failure:
        say(str(failure))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
