"""Tells whether the manual explains a refusal."""

import re
from functools import cache

from .process import PROJECT

# A pattern for rbolt's message, and the words by which docs/inputs.md gives that cause.
CAUSES = {
    r"text relocations": "text relocations",
    r"neither RELA nor RELR": "loader relocations in REL",
    r"neither unwind": "neither unwind tables nor symbols",
    r"no section headers": "no section headers",
    r"LLVM stack maps": "LLVM stack maps",
    r"payload appended": "a payload after the ELF content",
    r"checksum of its own code": "checksums its code",
    r"counted nothing": "a profile in which nothing was counted",
    r"2 GiB": "beyond 2 GiB",
    r"128 MiB": "128 MiB",
    r"B key or for tagged stacks": "B key",
    r"no room for more program headers": "no room to be made for more program headers",
}


@cache
def refused_by_manual() -> str:
    return (PROJECT / "docs/inputs.md").read_text().partition("## What is refused")[2].partition("\n## ")[0]


def is_explained(message: str) -> bool:
    return any(re.search(pattern, message) and words in refused_by_manual() for pattern, words in CAUSES.items())
