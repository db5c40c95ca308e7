"""Numbers as a reader expects them."""

from __future__ import annotations

_LARGEST_PLAIN = 1e9


def significant(value: float, digits: int) -> str:
    """Rounded to so many digits, with no exponent up to the millions: 16100, not 1.61e+04."""
    text = f"{value:.{digits}g}"
    return f"{float(text):.0f}" if "e+" in text and abs(value) < _LARGEST_PLAIN else text
