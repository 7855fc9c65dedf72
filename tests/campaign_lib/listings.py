"""Asks the compilers which options they have, and which values those take."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from .architectures import Architecture, Command
from .process import LLVM, output_of, run

# Clang's driver lists its sanitizers nowhere.
CLANG_SANITIZERS = LLVM.parent / "include/clang/Basic/Sanitizers.def"


@dataclass
class Listed:
    """An option, whose name ends in `=` or `-` if it takes a value."""

    name: str
    description: str = ""
    values: list[str] = field(default_factory=list)
    languages: set[str] = field(default_factory=lambda: {"c", "c++"})


def gcc_help(gcc: Command, group: str) -> list[Listed]:
    found = []
    for name, hint, description in re.findall(
        r"^  (-[fmp]|-[fm][^\s=<\[]+=?|--param=[^\s=]+=)([<\[]\S*|(?<==)\S+)?(?: +(.*))?$",
        output_of(*gcc, f"--help={group}"),
        re.MULTILINE,
    ):
        # Either all the values, or the two ends of their range.
        stated = re.fullmatch(r"\[([\w|-]+)\]|<(\d+[,|][\d|]+)>", hint)
        found.append(Listed(name, description, re.split("[|,]", stated[1] or stated[2]) if stated else []))
    return found


def gcc_options(architecture: Architecture) -> list[Listed]:
    gcc = architecture.driver("gcc")
    options = {
        option.name: option for group in ("common", "optimizers", "target", "params") for option in gcc_help(gcc, group)
    }
    for language in ("c", "c++"):
        for option in gcc_help(gcc, language):
            option.languages = set()
            options.setdefault(option.name, option).languages.add(language)
    completions = output_of(*gcc, "--completion=-").splitlines()
    completed = defaultdict(list)
    for word in completions:
        name, sign, value = word.rpartition("=")
        if value:
            completed[name + sign].append(value)
    plain = set(completed[""])
    for option in list(options.values()):
        option.values = completed.get(option.name, option.values)
        name = option.name
        opposite = name[:2] + (name[5:] if name[2:5] == "no-" else f"no-{name[2:]}")
        if opposite in plain and not name.endswith("-"):
            options.setdefault(opposite, Listed(opposite, option.description, [], option.languages))
    return list(options.values())


def clang_completions(prefix: str) -> dict[str, str]:
    lines = output_of("clang-22", f"--autocomplete={prefix}").splitlines()
    return {name: text for name, _, text in (line.partition("\t") for line in lines) if name and " " not in name}


def clang_options() -> list[Listed]:
    names = {name: text for name, text in clang_completions("-").items() if re.match("-[fm].|-pg?$", name)}
    return [Listed(name, text) for name, text in names.items()]


def clang_values(name: str, architecture: Architecture) -> list[str]:
    if name in ("-march=", "-mtune="):
        listing = run([*architecture.driver("clang"), "--print-supported-cpus"], Path("/"))
        return re.findall(r"^\t(\S+)$", listing.output.decode() + listing.errors, re.MULTILINE)
    if name in ("-fsanitize=", "-fsanitize-trap=", "-fsanitize-recover="):
        return re.findall(r'^SANITIZER(?:_GROUP)?\(\s*"([\w-]+)"', CLANG_SANITIZERS.read_text(), re.MULTILINE)
    return [value for value in clang_completions(name) if not re.search("^-|=$", value)]
