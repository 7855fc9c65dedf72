"""Reads the `//@ key: [conditions] value` lines of the small programs and of the idioms."""

import re
from collections.abc import Collection


def values(text: str, key: str, facts: Collection[str]) -> list[str]:
    """A line counts if one of its plain conditions is a fact, and none of those that start with `!` is."""
    found = []
    for conditions, value in re.findall(rf"^//@ {re.escape(key)}: *(?:\[(.*?)\] )?(.*)$", text, re.MULTILINE):
        wanted = {word for word in conditions.split() if word[0] != "!"}
        barred = {word[1:] for word in conditions.split() if word[0] == "!"}
        if barred.isdisjoint(facts) and not (wanted and wanted.isdisjoint(facts)):
            found.append(value)
    return found


def words(text: str, key: str, facts: Collection[str] = ()) -> list[str]:
    return " ".join(values(text, key, facts)).split()


def alternatives(text: str, key: str, facts: Collection[str]) -> list[str]:
    return [choice.strip() for value in values(text, key, facts) for choice in value.split("|")]


def allows(text: str, **axes: str) -> bool:
    return all(value in (words(text, axis) or [value]) for axis, value in axes.items())
