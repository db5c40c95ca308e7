"""Cached properties that stay out of pickles."""

from functools import cached_property
from typing import Any


class LocalCaches:
    """A cached answer may be a lazy one, which would carry its whole table into a pickle."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
