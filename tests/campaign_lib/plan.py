"""Deals the options and the axes. A job depends only on the seed, its number and the compilers' lists."""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from .architectures import AARCH64
from .arm_rules import FAVOURED, LINKER_OPTIONS, SMALL_TABLES
from .build import BTI_LINKERS, WITH_BTI, Target
from .options import Inventory, Option
from .rules import MINOR

# Trying an option for the first time costs more under an emulator, so a hand is smaller there.
HAND = {"x86-64": 8, "aarch64": 5}
# How many of a hand come from AArch64's favoured options.
FAVOURED_IN_HAND = 2
# The share of each compiler's builds that get a sanitizer or the like: enough to deal each such option once.
RUN_TIME_SHARE = {"x86-64": {"gcc": 0.2, "clang": 0.5}, "aarch64": {"gcc": 0.1, "clang": 0.15}}
COMPILERS = ("gcc", "clang")
LANGUAGES = {"c": 85, "c++": 15}
# Static links bring the same thousand functions each time, at ten times the cost.
LINKS = {"pie": 42, "no-pie": 38, "shared": 15, "static": 3, "static-pie": 2}
LINKERS = {"bfd": 30, "gold": 25, "lld": 25, "mold": 20}
EVIDENCE = {"relocs": 50, "symbols": 25, "stripped": 25}
LEVELS = {"-O0": 10, "-O1": 12, "-O2": 40, "-O3": 18, "-Os": 12, "-Oz": 4, "-Og": 4}
PROTECTIONS = {"none": 36, "standard": 40, "bti": 10, "pac-ret": 6, "pac-ret+leaf": 6, "pac-ret+b-key": 2}
PROCESSORS = {"max": 80, "cortex-a53": 20}
SMALL_TABLES_SHARE = 0.8
LINKER_OPTION_SHARE = 0.4


@dataclass(frozen=True)
class Job:
    # A number, or the option that the job is for.
    name: str
    seed: str
    target: Target
    level: str
    hand: tuple[Option, ...]
    # Flags that every attempt keeps.
    flags: tuple[str, ...] = ()

    @property
    def is_alone(self) -> bool:
        return not self.name.isdecimal()


class Deck:
    """Gives every option once before it gives any twice."""

    def __init__(self, options: Sequence[Option], seed: str) -> None:
        major = [option for option in options if not re.match(MINOR, option.flag)]
        self.piles, self.random = (options, major, major), Random(seed)
        self.cards: deque[Option] = deque()

    def deal(self, hand: list[Option], count: int) -> None:
        if len(self.cards) < count:
            self.cards += [card for pile in self.piles for card in self.random.sample(pile, len(pile))]
        taken = {family for option in hand for family in option.families}
        passed: list[Option] = []
        while self.cards and count:
            card = self.cards.popleft()
            if taken.isdisjoint(families := card.families):
                hand.append(card)
                taken |= families
                count -= 1
            else:
                passed.append(card)
        self.cards.extendleft(reversed(passed))


def weighted(random: Random, weights: Mapping[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def protected(target: Target, random: Random) -> Target:
    """Adds the axes that only AArch64 has."""
    protection, processor = weighted(random, PROTECTIONS), weighted(random, PROCESSORS)
    needs_other = protection in WITH_BTI and target.linker not in BTI_LINKERS
    linker = random.choice(BTI_LINKERS) if needs_other else target.linker
    return replace(target, linker=linker, protection=protection, processor=processor)


def arm_flags(target: Target, random: Random) -> tuple[str, ...]:
    tables = (SMALL_TABLES[target.compiler],) * (random.random() < SMALL_TABLES_SHARE)
    way = f"{target.linker}:{target.link}"
    known = [word for pattern, words in LINKER_OPTIONS.items() if re.fullmatch(pattern, way) for word in words.split()]
    return tables + (f"-Wl,{random.choice(known)}",) * (random.random() < LINKER_OPTION_SHARE)


def jobs(inventory: Inventory, seed: int) -> Iterator[Job]:
    architecture, is_arm = inventory.architecture.name, inventory.architecture is AARCH64
    decks = {
        (compiler, kind): Deck(
            [option for option in inventory.options if (option.compiler, deck_of(option, is_arm)) == (compiler, kind)],
            f"{seed} {compiler} {kind}",
        )
        for compiler in COMPILERS
        for kind in ("any", "run time", "favoured", *LANGUAGES)
    }
    for number in itertools.count():
        random = Random(f"{seed} plan {number}")
        compiler, language = random.choice(COMPILERS), weighted(random, LANGUAGES)
        link, linker, evidence = (weighted(random, axis) for axis in (LINKS, LINKERS, EVIDENCE))
        if (link, linker) == ("static-pie", "gold"):
            linker = "bfd"
        hand: list[Option] = []
        decks[compiler, "favoured"].deal(hand, FAVOURED_IN_HAND * is_arm)
        decks[compiler, language].deal(hand, 3 if language == "c++" else int(random.random() < 0.1))
        decks[compiler, "run time"].deal(hand, int(random.random() < RUN_TIME_SHARE[architecture][compiler]))
        decks[compiler, "any"].deal(hand, max(0, HAND[architecture] - len(hand)))
        target = Target(architecture, compiler, language, link, linker, evidence)
        level = weighted(random, LEVELS)
        target = protected(target, random) if is_arm else target
        flags = arm_flags(target, random) if is_arm else ()
        yield Job(str(number), f"{seed} {number}", target, level, tuple(hand), flags)


def deck_of(option: Option, is_arm: bool) -> str:
    if is_arm and re.fullmatch(FAVOURED, str(option)):
        return "favoured"
    if len(option.languages) == 1:
        return min(option.languages)
    return "run time" if "run time" in option.families else "any"


def alone(option: Option, architecture: str, seed: int) -> Job:
    link = Random(f"{seed} plan {option}").choice(("pie", "no-pie"))
    target = Target(architecture, option.compiler, min(option.languages), link, evidence="relocs")
    return Job(str(option), f"{seed} {option}", target, "-O2", (option,))
