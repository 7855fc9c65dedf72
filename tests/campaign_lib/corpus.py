"""Where programs come from. Nothing of other projects is kept in the repository."""

import re
import tempfile
from pathlib import Path
from random import Random

from . import directives
from .build import SUFFIXES, SUPPORT, Part, Program, Target
from .generator import generate
from .process import PROJECT, Failure, output_of, say

GCC_SOURCE = Path("/usr/src/gcc-12")
CSMITH_HEADERS = Path("/usr/include/csmith")
SMALL_CSMITH = (
    "--concise --no-argc --max-funcs 5 --max-block-depth 3 --max-expr-complexity 4 --max-array-dim 2"
    " --max-array-len-per-dim 4 --max-struct-fields 4 --max-pointer-depth 2"
)
# Clang takes for errors what these older programs do.
LENIENT = (
    "-w -Wno-implicit-int -Wno-implicit-function-declaration -Wno-int-conversion -Wno-incompatible-pointer-types"
    " -Wno-return-mismatch"
)
SHARES = {"c": {"idioms": 45, "torture": 35, "csmith": 12, "cases": 8}, "c++": {"idioms": 92, "cases": 8}}


def unpack_torture(cache: Path) -> Path:
    archive = min(GCC_SOURCE.glob("gcc-12*.tar.xz"), default=None)
    if not archive:
        raise Failure(f"{GCC_SOURCE} has no archive; install gcc-12-source")
    folder = cache / f"torture-{archive.name.removesuffix('.tar.xz')}"
    if not folder.is_dir():
        say(f"unpacking GCC's c-torture tests to {folder}")
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            wanted = "*/gcc/testsuite/gcc.c-torture/execute/*.c"
            options = ["--wildcards", "--no-wildcards-match-slash", "--strip-components=4"]
            output_of("tar", "-xf", archive, *options, wanted, folder=Path(scratch), seconds=300)
            (Path(scratch) / "execute").rename(folder)
    return folder


def single(corpus: str, name: str, language: str, text: str, flags: list[str]) -> Program:
    return Program(corpus, language, (Part(name, {f"app{SUFFIXES[language]}": text}, tuple(flags)),))


def probe(language: str) -> Program:
    return single("probe", "probe", language, (SUPPORT / "probe.c").read_text(), [])


def csmith(random: Random, folder: Path) -> Program:
    seed = str(random.getrandbits(32))
    text = output_of("csmith", "--seed", seed, *SMALL_CSMITH.split(), folder=folder)
    return single("csmith", seed, "c", text, ["-w", f"-I{CSMITH_HEADERS}"])


class Corpus:
    def __init__(self, cache: Path, names: list[str]) -> None:
        self.names = names
        tests = sorted(unpack_torture(cache).glob("*.c")) if "torture" in names else []
        texts = {path.stem: path.read_text(encoding="latin-1") for path in tests}
        self.torture_tests = [(name, text) for name, text in texts.items() if not re.search(r'#\s*include\s*"', text)]
        cases = {path: path.read_text() for path in sorted((PROJECT / "tests/programs/cases").iterdir())}
        plain = re.compile(r"^//@ (build|library|refused):", re.MULTILINE)
        self.cases = {path: text for path, text in cases.items() if not plain.search(text)}

    def draw(self, target: Target, random: Random, folder: Path) -> Program:
        shares = {name: share for name, share in SHARES[target.language].items() if name in self.names}
        match random.choices(list(shares), list(shares.values()))[0] if shares else "idioms":
            case "torture":
                return self.torture(random)
            case "csmith":
                return csmith(random, folder)
            case "cases":
                return self.case(target, random)
        return generate(target, random)

    def torture(self, random: Random) -> Program:
        name, text = random.choice(self.torture_tests)
        asked = re.findall(r'\{ dg-(?:additional-)?options "([^"]*)" \}', text)
        return single("torture", name, "c", text, " ".join([LENIENT, *asked]).split())

    def case(self, target: Target, random: Random) -> Program:
        axes = {"compiler": target.compiler, "link": target.link, "linker": target.linker, "evidence": target.evidence}
        axes["architecture"] = target.architecture
        suffix = SUFFIXES[target.language]
        fitting = [
            path for path, text in self.cases.items() if path.suffix == suffix and directives.allows(text, **axes)
        ]
        if not fitting:
            return generate(target, random)
        path = random.choice(fitting)
        text, facts = self.cases[path], list(axes.values())
        each = random.choice(directives.alternatives(text, "each", facts) or [""])
        return single("cases", path.stem, target.language, text, directives.words(text, "flags", facts) + each.split())
