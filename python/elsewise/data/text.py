"""What text in a column stands for, and when that is not clear."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

_ANSWERS = dict.fromkeys(("no", "n", "false", "f", "off"), 0)
_ANSWERS |= dict.fromkeys(("yes", "y", "true", "t", "on"), 1)
_GAP_MARKS = frozenset(("na", "n/a", "#n/a", "nan", "null", "none", "?", ".", "-"))
# A leading zero marks a code, such as a postcode.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?")
_DRESSED_NUMBER = re.compile(r"[-+−($€£ ]*(?!0\d)\.?\d[\d.,'\s]*([eE][-+]?\d+)?[%)$€£ ]*")


def yes_or_no(label: Hashable) -> int | None:
    """1 or 0 for the usual ways to write yes and no."""
    return _ANSWERS.get(label.strip().lower()) if isinstance(label, str) else None


def number_in(label: Hashable) -> float | None:
    """The number that text spells plainly."""
    return float(label) if isinstance(label, str) and _NUMBER.fullmatch(label.strip()) else None


def meaning(label: Hashable) -> float | None:
    """The number that a label is, spells or answers."""
    if isinstance(label, Real):
        return float(label)
    return number_in(label) if (answer := yes_or_no(label)) is None else answer


def refuse_ambiguous_text(name: Hashable, counts: Mapping[Any, int]) -> None:
    """Refuses text that would pass for categories, but is more likely something else."""
    numbers = {label: count for label, count in counts.items() if _DRESSED_NUMBER.fullmatch(label)}
    plain_pair = len(counts) <= 2 and None not in map(number_in, counts)
    if 2 * sum(numbers.values()) > sum(counts.values()) and not plain_pair:
        example = next((label for label in numbers if number_in(label) is None), min(numbers))
        also = next((f", beside {label!r}" for label in counts if label not in numbers), "")
        raise ValueError(
            f"Column {name!r} holds numbers as text, such as {example!r}{also}, which is "
            "ambiguous. Convert it to numbers, or to a categorical type if they are categories."
        )
    others = [label for label in counts if yes_or_no(label) is None]
    if 0 < len(others) < len(counts) and {label.strip().lower() for label in others} <= _GAP_MARKS:
        raise ValueError(
            f"Column {name!r} holds yes and no beside {others[0]!r}, which is ambiguous. Make "
            "those cells missing, or convert it to a categorical type if that is a third answer."
        )
    spellings: dict[str, str] = {}
    for label in counts if others else ():
        plain = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
        if (first := spellings.setdefault(plain, label)) != label:
            raise ValueError(
                f"Column {name!r} holds both {first!a} and {label!a}, which is ambiguous. Spell "
                "them alike, or convert it to a categorical type if they do differ."
            )
