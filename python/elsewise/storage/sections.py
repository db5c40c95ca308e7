"""Two-way tables between a file's keys and the fields of the classes that hold them today."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

Description: TypeAlias = dict[str, Any]


class Section(Protocol):
    """`context` holds values that a file keeps once, elsewhere, and that several parts need."""

    def describe(self, value: Any) -> Any: ...
    def restore(self, saved: Any, **context: Any) -> Any: ...


class Plain:
    """A value that a file holds as it is."""

    def describe(self, value: Any) -> Any:
        return value

    def restore(self, saved: Any, **context: Any) -> Any:
        return saved


class Fields:
    """A dataclass or named tuple, or None, as an object with a key for each field.

    `keys` are saved as they are. Any other key is given as `key="field"` if the field has another
    name, `key=section` if it has parts, or `key=("field", section)`. The fields named in `given`
    are not saved, but taken from the context. An `optional` key is left out while its field has
    its default, so that adding one changes no earlier file.
    """

    def __init__(
        self,
        kind: type,
        keys: str = "",
        /,
        *,
        given: str = "",
        optional: str = "",
        **others: str | Section | tuple[str, Section],
    ) -> None:
        self.kind, self._given, self._optional = kind, given.split(), optional.split()
        self._keys: dict[str, tuple[str, Section]] = {key: (key, Plain()) for key in keys.split()}
        for key, how in others.items():
            named = (how, Plain()) if isinstance(how, str) else how
            self._keys[key] = named if isinstance(named, tuple) else (key, named)
        listed = {field for field, _ in self._keys.values()}.union(self._given, self._optional)
        if odd := listed.symmetric_difference(field_names(kind)):
            raise TypeError(
                f"{kind.__name__} and its section of a saved file differ in {sorted(odd)}. See "
                '"Changing the format" in docs/saving.md.'
            )

    def describe(self, value: Any) -> Any:
        if value is None:
            return None
        found = {key: part.describe(getattr(value, at)) for key, (at, part) in self._keys.items()}
        own = {key: getattr(value, key) for key in self._optional}
        return found | {k: v for k, v in own.items() if np.any(v != getattr(self.kind, k))}

    def restore(self, saved: Any, **context: Any) -> Any:
        if saved is None:
            return None
        if odd := (saved.keys() - self._optional) ^ self._keys.keys():
            raise ValueError(f"a section lacks or adds the keys {sorted(odd)}")
        fields = {at: part.restore(saved[key], **context) for key, (at, part) in self._keys.items()}
        fields |= {key: saved[key] for key in self._optional if key in saved}
        return self.kind(**fields, **{name: context[name] for name in self._given})


@dataclasses.dataclass(frozen=True)
class Each:
    """A tuple of like values."""

    item: Section

    def describe(self, value: Any) -> Any:
        return [self.item.describe(each) for each in value]

    def restore(self, saved: Any, **context: Any) -> Any:
        return tuple(self.item.restore(each, **context) for each in saved)


@dataclasses.dataclass(frozen=True)
class OneOf:
    """A value of one of several classes, with the key "kind" to say which."""

    kinds: Mapping[str, Fields]

    @classmethod
    def public(cls, *kinds: type) -> OneOf:
        """For classes whose names and fields are the user's own arguments, and so never change."""
        return cls({kind.__name__: Fields(kind, " ".join(field_names(kind))) for kind in kinds})

    def describe(self, value: Any) -> Any:
        (name,) = (name for name, section in self.kinds.items() if section.kind is type(value))
        return {"kind": name} | self.kinds[name].describe(value)

    def restore(self, saved: Any, **context: Any) -> Any:
        rest = dict(saved)
        if (name := rest.pop("kind")) not in self.kinds:
            raise ValueError(f"{name!r} is none of the kinds {list(self.kinds)}")
        return self.kinds[name].restore(rest, **context)


def field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind._fields)
