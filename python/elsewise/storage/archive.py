"""The file: an uncompressed zip of a header, a JSON document and arrays."""

from __future__ import annotations

import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

MOST_BYTES = 2**36
MOST_DOCUMENT_BYTES = 2**30

_HEADER, _DOCUMENT = "elsewise.json", "model.json"
_FIRST_NAME = 30  # Where a zip file has its first member's name.


class Unreadable(ValueError):
    """A refusal that already says what is wrong with a file."""


@dataclass(frozen=True)
class Archive:
    """`writer` is the version of elsewise that saved it."""

    format: int
    writer: str
    document: Any
    arrays: list[NDArray[Any]]

    def write(self, path: Path) -> None:
        header = json.dumps({"format": self.format, "writer": self.writer})
        document = json.dumps(self.document, allow_nan=False, separators=(",", ":"))
        _check_size("The model's document", len(document), MOST_DOCUMENT_BYTES)
        _check_size("The model", len(document) + sum(a.nbytes for a in self.arrays), MOST_BYTES)
        # A bare ZipInfo has a fixed date, so that equal models give equal files.
        with _replacing(path) as file, zipfile.ZipFile(file, "w") as members:
            members.writestr(zipfile.ZipInfo(_HEADER), header)
            members.writestr(zipfile.ZipInfo(_DOCUMENT), document)
            for number, array in enumerate(self.arrays):
                info = zipfile.ZipInfo(f"arrays/{number}.npy")
                with members.open(info, "w", force_zip64=True) as member:
                    npy.write_array(member, array, version=(1, 0), allow_pickle=False)

    @classmethod
    def read(cls, file: IO[bytes], newest: int) -> Archive:
        """Allocates no more than the file's own size, whatever it declares."""
        start = file.read(_FIRST_NAME + len(_HEADER))
        if not (
            b"PK\3\4".startswith(start[:4]) and _HEADER.encode().startswith(start[_FIRST_NAME:])
        ):
            raise Unreadable("It is not an elsewise model. Pass a file that `model.save` wrote.")
        with zipfile.ZipFile(file) as members:
            _check_members(members, file.seek(0, os.SEEK_END))
            header = json.loads(members.read(_HEADER))
            if header["format"] > newest:
                raise Unreadable(
                    f"It has format {header['format']}, from elsewise {header['writer']}, which is "
                    f"newer than the format {newest} that this version reads. Upgrade elsewise."
                )
            if header["format"] not in range(1, newest + 1):
                raise ValueError(f"there is no format {header['format']!r}")
            count = len(members.infolist()) - 2
            arrays = [_read_array(members, f"arrays/{number}.npy") for number in range(count)]
            document = json.loads(members.read(_DOCUMENT))
        return cls(header["format"], header["writer"], document, arrays)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save the model in.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device. Give the path of a file.")
    partial = path.with_name(f".elsewise-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise Unreadable(
            f"{what} declares a size of {size:,} bytes, past the limit of {limit // 2**30} GiB. "
            "A model that is too large can be saved with keep_data=False."
        )


def _check_members(members: zipfile.ZipFile, file_size: int) -> None:
    declared = 0
    for info in members.infolist():
        declared += info.file_size
        if not info.filename.endswith(".npy"):
            _check_size(info.filename, info.file_size, MOST_DOCUMENT_BYTES)
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{info.filename} is compressed")
    _check_size("It", declared, MOST_BYTES)
    if declared > file_size:
        raise ValueError(f"it declares {declared:,} bytes but has {file_size:,}")


def _read_array(members: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with members.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        declared = math.prod(shape) * np.dtype(dtype).itemsize
        _check_size(name, declared, MOST_BYTES)
        if member.tell() + declared != members.getinfo(name).file_size:
            raise ValueError(f"{name} does not hold an array of its declared shape, {shape}")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
