"""`save` and `load`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import elsewise
from elsewise.storage import schema
from elsewise.storage.archive import Archive, Unreadable
from elsewise.storage.values import Packer, unpack


def save(model: object, path: str | os.PathLike[str], *, keep_data: bool) -> None:
    packer = Packer(keep_data=keep_data)
    try:
        packer.pack(model)
    except TypeError as error:
        raise TypeError(
            f"The model cannot be saved: {error}. If they are in its table, convert or drop that "
            "column before fitting, or save with keep_data=False."
        ) from error
    archive = Archive(schema.FORMAT, elsewise.__version__, packer.records, packer.arrays)
    archive.write(Path(path).expanduser())


def load(path: str | os.PathLike[str]) -> Any:
    """The `Model` or `PanelModel` that `save` wrote to `path`, in this version or an earlier one.

    Raises:
        ValueError: The file is cut off, damaged, too large, from a newer version, or not a model.
        ImportError: The file holds a table, and its dataframe library is not installed.
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            return _model_in(Archive.read(file, schema.FORMAT))
        except Unreadable as error:
            raise ValueError(f"Cannot load {path}. {error}") from None
        except ImportError as error:
            raise ImportError(
                f"{path} holds a table or labels that need {error.name or error}. Install it."
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # Each parser under this has its own ways to fail.
            raise ValueError(
                f"Cannot load {path}. It is cut off or damaged ({error}). Copy or save it again."
            ) from error


def _model_in(archive: Archive) -> object:
    for number in range(archive.format, schema.FORMAT):
        schema.MIGRATIONS[number](archive.document, archive.arrays)
    model = unpack(archive.document, archive.arrays)
    if not isinstance(model, schema.MODELS):
        raise ValueError(f"it holds a {type(model).__name__}, not a model")
    return model
