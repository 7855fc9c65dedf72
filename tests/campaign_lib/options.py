"""Turns the compilers' lists into the options that are dealt."""

import re
from collections import Counter
from dataclasses import dataclass

from . import listings, rules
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


def exclusion(listed: Listed) -> str | None:
    for reason, pattern in rules.EXCLUDED.items():
        if re.search(pattern, bare(listed.name)):
            return reason
    if re.search(rules.OBSOLETE, listed.description):
        return "obsolete"
    has_values = listed.values or samples(listed.name) or listed.name.startswith("--param")
    if re.search(rules.NAMES_A_FILE, listed.name) and not has_values:
        return "names a file"
    return None


def spellings(compiler: str, listed: Listed) -> list[str]:
    name = listed.name
    if not name.endswith(("=", "-")):
        return [name]
    values = listed.values or (listings.clang_values(name) if compiler == "clang" else [])
    return [name + value for value in values or samples(name) or [rules.DEFAULT_VALUE]]


def companions(compiler: str, flag: str) -> tuple[str, ...]:
    for pattern, needed in rules.COMPANIONS.items():
        if match := re.fullmatch(pattern, f"{compiler}:{flag}"):
            return tuple(match.expand(needed).split())
    return ()


class Inventory:
    def __init__(self) -> None:
        self.excluded: Counter[tuple[str, str]] = Counter()
        self.lines_of_excluded: list[str] = []
        gcc, clang = listings.gcc_options(), listings.clang_options()
        only_cxx = {bare(listed.name) for listed in gcc if listed.languages == {"c++"}}
        for listed in clang:
            if bare(listed.name) in only_cxx or re.search(rules.ABOUT_CXX, f"{listed.name} {listed.description}"):
                listed.languages = {"c++"}
        found = [option for listed in gcc for option in self.expand("gcc", listed)]
        found += [option for listed in clang for option in self.expand("clang", listed)]
        self.options = sorted({str(option): option for option in found}.values(), key=str)

    def expand(self, compiler: str, listed: Listed) -> list[Option]:
        if reason := exclusion(listed):
            self.excluded[compiler, reason] += 1
            self.lines_of_excluded.append(f"{compiler}:{listed.name}\texcluded\t{reason}")
            return []
        languages = frozenset(listed.languages)
        return [Option(compiler, flag, companions(compiler, flag), languages) for flag in spellings(compiler, listed)]
