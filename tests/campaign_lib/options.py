"""Turns the compilers' lists into the options that are dealt."""

import re
from collections import Counter
from dataclasses import dataclass

from . import arm_rules, listings, rules
from .architectures import AARCH64, Architecture
from .listings import Listed


@dataclass(frozen=True)
class Option:
    compiler: str
    flag: str
    companions: tuple[str, ...]
    languages: frozenset[str]

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.companions, self.flag)

    @property
    def families(self) -> set[str]:
        named = {name for name, pattern in rules.FAMILIES.items() for flag in self.flags if re.search(pattern, flag)}
        return named | {re.sub(r"=[^=]*$", "", bare(flag)) for flag in self.flags}

    def __str__(self) -> str:
        return f"{self.compiler}:{self.flag}"


def bare(name: str) -> str:
    return re.sub(r"^(-[fm](no-)?|--param=)", "", name)


def samples(name: str) -> list[str]:
    return next((words.split() for pattern, words in rules.SAMPLES.items() if re.fullmatch(pattern, name)), [])


def exclusion(listed: Listed, architecture: Architecture) -> str | None:
    if architecture is AARCH64 and re.match(arm_rules.OWN, bare(listed.name)):
        return None
    for reason, pattern in (rules.EXCLUDED | (arm_rules.EXCLUDED if architecture is AARCH64 else {})).items():
        if re.search(pattern, bare(listed.name)):
            return reason
    if re.search(rules.OBSOLETE, listed.description):
        return "obsolete"
    has_values = listed.values or samples(listed.name) or listed.name.startswith("--param")
    if re.search(rules.NAMES_A_FILE, listed.name) and not has_values:
        return "names a file"
    return None


def spellings(compiler: str, listed: Listed, architecture: Architecture) -> list[str]:
    name = listed.name
    for pattern, words in arm_rules.VALUES.items() if architecture is AARCH64 else ():
        if re.fullmatch(pattern, f"{compiler}:{name}"):
            return [name + value for value in words.split()]
    if not name.endswith(("=", "-")):
        return [name]
    values = listed.values or (listings.clang_values(name, architecture) if compiler == "clang" else [])
    return [name + value for value in values or samples(name) or [rules.DEFAULT_VALUE]]


def companions(compiler: str, flag: str, architecture: Architecture) -> tuple[str, ...]:
    for pattern, needed in ((arm_rules.COMPANIONS if architecture is AARCH64 else {}) | rules.COMPANIONS).items():
        if match := re.fullmatch(pattern, f"{compiler}:{flag}"):
            return tuple(match.expand(needed).split())
    return ()


class Inventory:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.excluded: Counter[tuple[str, str]] = Counter()
        self.lines_of_excluded: list[str] = []
        gcc, clang = listings.gcc_options(architecture), listings.clang_options()
        only_cxx = {bare(listed.name) for listed in gcc if listed.languages == {"c++"}}
        for listed in clang:
            if bare(listed.name) in only_cxx or re.search(rules.ABOUT_CXX, f"{listed.name} {listed.description}"):
                listed.languages = {"c++"}
        found = [option for listed in gcc for option in self.expand("gcc", listed)]
        found += [option for listed in clang for option in self.expand("clang", listed)]
        self.options = sorted({str(option): option for option in found}.values(), key=str)

    def expand(self, compiler: str, listed: Listed) -> list[Option]:
        if reason := exclusion(listed, self.architecture):
            self.exclude(compiler, listed.name, reason)
            return []
        options = []
        for flag in spellings(compiler, listed, self.architecture):
            option = Option(compiler, flag, companions(compiler, flag, self.architecture), frozenset(listed.languages))
            if self.architecture is AARCH64 and re.search(arm_rules.HEAVY_RUN_TIMES, " ".join(option.flags)):
                self.exclude(compiler, flag, "its run time fails or is slow under QEMU")
            else:
                options.append(option)
        return options

    def exclude(self, compiler: str, name: str, reason: str) -> None:
        self.excluded[compiler, reason] += 1
        self.lines_of_excluded.append(f"{compiler}:{name}\texcluded\t{reason}")
