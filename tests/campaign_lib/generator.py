"""Writes programs out of the idioms in idioms/, each with random choices."""

import re
from functools import cache
from pathlib import Path
from random import Random

from . import directives
from .build import SUFFIXES, SUPPORT, Part, Program, Target

IDIOMS = Path(__file__).resolve().parent / "idioms"
ASSEMBLY = "//@ assembly\n"
STATEMENTS = (
    "a += {n}",
    "a *= {n} * 2 + 1",
    "a ^= a >> {shift}",
    "a = a << {shift} | a >> (64 - {shift})",
    "a += a / {n}",
    "sink = a",
    "a = opaque(a + {n})",
    "if (a & 1 << {shift}) a -= {n}",
    "if (a % 97 == {shift}) a = seldom(a)",
    "if (__builtin_expect(a % 5 == 0, 0)) sink = a++",
    "for (int turn = a & 3; turn; turn--) sink = a += {n}",
)
MAIN = """
int main(int count, char **arguments) {
  in_training = count > 1;
%s  return 0;
}
"""


@cache
def idioms(architecture: str) -> dict[Path, str]:
    paths = [*IDIOMS.glob("*.c*"), *(IDIOMS / architecture).iterdir()]
    return {path: path.read_text() for path in sorted(paths, key=lambda path: path.name)}


def suits(path: Path, target: Target) -> bool:
    text = idioms(target.architecture)[path]
    languages = directives.words(text, "language") or ["c++" if path.suffix == ".cpp" else "c"]
    return target.language in languages and directives.allows(text, compiler=target.compiler, link=target.link)


def choose(text: str, name: str, facts: list[str], random: Random) -> str:
    choice = random.choice(directives.alternatives(text, f"choose {name}", facts))
    bounds = re.fullmatch(r"(\d+)\.\.(\d+)", choice)
    return str(random.randint(int(bounds[1]), int(bounds[2]))) if bounds else choice


def step(random: Random) -> str:
    statements = random.choices(STATEMENTS, k=random.choice((1, 1, 2, 3, 9)))
    body = "; ".join(form.format(n=random.randint(3, 999), shift=random.randint(1, 30)) for form in statements)
    return f"do {{ {body}; }} while (0)"


def instance(path: Path, target: Target, random: Random) -> Part:
    text, name = idioms(target.architecture)[path], path.stem
    facts = [target.architecture, target.compiler, target.link, target.linker, target.language]
    chosen = dict.fromkeys(re.findall(r"^//@ choose (\w+):", text, re.MULTILINE))
    macros = {macro: choose(text, macro, facts, random) for macro in chosen}
    macros |= {f"{macro}(a)": step(random) for macro in sorted(set(re.findall(r"STEP\d", text)))}

    def section(body: str) -> str:
        used = {macro: value for macro, value in macros.items() if macro.removesuffix("(a)") in body}
        defined = "".join(f"#define {macro} {value}\n" for macro, value in used.items())
        undefined = "".join(f"#undef {macro.removesuffix('(a)')}\n" for macro in used)
        body = re.sub(r"^//@.*\n", "", body, flags=re.MULTILINE)
        return f"\n{defined}{body}{undefined}".replace("my_", f"{name}_")

    source, _, assembly = text.partition(ASSEMBLY)
    texts = {f"app{SUFFIXES[target.language]}": f"{section(source)}#define HAS_{name}\n"}
    if assembly:
        texts["written.S"] = section(assembly)
    return Part(name, texts, tuple(directives.words(text, "flags", facts)))


def generate(target: Target, random: Random) -> Program:
    fitting = [path for path in idioms(target.architecture) if suits(path, target)]
    chosen = random.sample(fitting, random.randint(2, 4))
    if target.language == "c++" and not any(path.suffix == ".cpp" for path in chosen):
        chosen[0] = random.choice([path for path in fitting if path.suffix == ".cpp"])
    parts = tuple(instance(path, target, random) for path in chosen)
    calls = "".join(
        f'#ifdef HAS_{part.name}\n  report("{part.name}", {part.name}_run, {random.choice((20, 100, 200))});\n#endif\n'
        for part in parts
    )
    source, prelude = f"app{SUFFIXES[target.language]}", (SUPPORT / "prelude.h").read_text()
    heads = {source: prelude, "written.S": prelude}
    return Program("idioms", target.language, parts, heads, {source: MAIN % calls}, trains=True)
