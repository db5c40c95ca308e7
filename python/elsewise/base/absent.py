"""What stands in for the units' data in a model that was saved without it."""

from dataclasses import dataclass
from typing import NoReturn


@dataclass(frozen=True)
class Absent:
    """Any use is an error that says what to do, so no other code needs to ask."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Pickling and copying probe for these.
            raise AttributeError(name)
        self.__iter__()

    def __iter__(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(
            "This answer needs the units that the model was fitted on, and it was saved without "
            "them, as a model fitted on Dask always is. Pass `data=` where the method takes it, or "
            "save the model with its data."
        )

    __array__ = __getitem__ = __len__ = __iter__


class Elsewhere:
    """Units' data that stays on a cluster's workers. Whatever is saved or pickled goes without."""

    def __reduce__(self) -> tuple[type[Absent], tuple[()]]:
        return Absent, ()
