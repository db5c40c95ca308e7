"""`save` and `load`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import elsewise
from elsewise.answers.fitted_panel import FittedPanel
from elsewise.base.threads import serial_blas
from elsewise.storage import format_1
from elsewise.storage.archive import Archive, Unreadable
from elsewise.storage.one_row import describe_rows, restore_rows
from elsewise.storage.panel import describe_panel, restore_panel
from elsewise.storage.values import pack, unpack

FORMAT = 2

MIGRATIONS = {1: format_1.migrate}
"""Entry n gives the document of format n + 1 from that of format n, and may add arrays."""


def save(fitted: Any, path: str | os.PathLike[str], *, keep_data: bool) -> None:
    panel, arrays = isinstance(fitted, FittedPanel), list[Any]()
    model, data = (describe_panel if panel else describe_rows)(fitted, keep_data=keep_data)
    description = {"kind": "panel" if panel else "one row", "model": model, "data": data}
    try:
        document = pack(description, arrays)
    except TypeError as error:
        raise TypeError(
            f"The model cannot be saved: {error}. If they are in its table, convert or drop that "
            "column before fitting, or save with keep_data=False."
        ) from error
    Archive(FORMAT, elsewise.__version__, document, arrays).write(Path(path).expanduser())


@serial_blas
def load(path: str | os.PathLike[str]) -> Any:
    """The record that `save` wrote, in this version or an earlier one."""
    with Path(path).expanduser().open("rb") as file:
        try:
            return _restore(read_description(Archive.read(file, FORMAT)))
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


def read_description(archive: Archive) -> Any:
    """In the current format, whichever the file has."""
    document = archive.document
    for number in range(archive.format, FORMAT):
        document = MIGRATIONS[number](document, archive.arrays)
    return unpack(document, archive.arrays)


def _restore(description: Any) -> Any:
    restore = {"panel": restore_panel, "one row": restore_rows}[description["kind"]]
    return restore(description["model"], description["data"])
