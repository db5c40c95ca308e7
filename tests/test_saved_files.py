"""A file is whole or absent, and one that is not a model's is refused with a reason."""

import io
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib import format as npy

import elsewise as ew
from elsewise.storage import archive
from elsewise.storage.files import FORMAT
from studies import wide


@pytest.fixture(scope="module")
def model():
    return ew.fit(wide(30)[["v", "y0"]])


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    model.save(path)
    return path.read_bytes()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("altered") / "model"

    def from_bytes(contents):
        path.write_bytes(contents)
        return ew.load(path)

    return from_bytes


def rezipped(saved, name, change, compression=zipfile.ZIP_STORED):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved)) as old, zipfile.ZipFile(result, "w") as new:
        for member in old.namelist():
            if member == name:
                new.writestr(member, change(old.read(member)), compression)
            else:
                new.writestr(member, old.read(member))
    return result.getvalue()


def test_equal_models_give_equal_files(saved, tmp_path):
    ew.fit(wide(30)[["v", "y0"]]).save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == saved


def test_a_file_cut_anywhere_is_refused(saved, load):
    for length in (*range(50), *range(50, len(saved), 97), len(saved) - 1):
        with pytest.raises(ValueError, match="cut off"):
            load(saved[:length])


@settings(max_examples=200)
@given(data=st.data())
def test_a_flipped_bit_is_refused_or_harmless(saved, load, tmp_path_factory, data):
    altered = bytearray(saved)
    altered[data.draw(st.sampled_from(range(len(saved))))] ^= 1 << data.draw(st.integers(0, 7))
    try:
        loaded = load(altered)
    except ValueError:
        return
    loaded.save(path := tmp_path_factory.getbasetemp() / "flipped")
    assert load(path.read_bytes()).impute().equals(load(saved).impute())
    assert np.array_equal(loaded.unit_field, load(saved).unit_field)


def test_foreign_files_are_refused(model, load, tmp_path):
    np.savez(tmp_path / "arrays", x=np.ones(3))
    for contents in (b"a,b\n1,2\n", pickle.dumps(model), (tmp_path / "arrays.npz").read_bytes()):
        with pytest.raises(ValueError, match="not an elsewise model"):
            load(contents)
    with pytest.raises(FileNotFoundError):
        ew.load(tmp_path / "nowhere")


def test_a_newer_file_asks_for_an_upgrade(saved, load):
    header = json.dumps({"format": FORMAT + 1, "writer": "9.0"})
    with pytest.raises(ValueError, match=r"elsewise 9\.0.*newer.*Upgrade"):
        load(rezipped(saved, "elsewise.json", lambda _: header))


def array_header(shape, descr="<f8"):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
    return header.getvalue()


def test_declared_sizes_are_refused_before_any_allocation(saved, load):
    for shape, message in (((2**40,), "limit of 64 GiB"), ((2**30,), "declared shape")):
        with pytest.raises(ValueError, match=message):
            load(rezipped(saved, "arrays/0.npy", lambda _, shape=shape: array_header(shape)))
    altered = bytearray(saved)
    struct.pack_into("<I", altered, saved.rindex(b"model.json") - 22, 2**31)
    with pytest.raises(ValueError, match="limit of 1 GiB"):
        load(altered)
    with pytest.raises(ValueError, match="compressed"):
        load(rezipped(saved, "model.json", bytes, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"Real"', b'"pathlib.Path"', "none of the kinds"),
        (b'"$csr"', b'"$print"', "no kind of value"),
        (b'"seed"', b'"__class__"', "lacks or adds"),
        (b'"$array":[0,', b'"$array":[999,', "damaged"),
        (b'"diagonal":true,"basis"', b'"diagonal":false,"basis"', "do not match its terms"),
    ],
)
def test_a_document_that_describes_no_model_is_refused(saved, load, old, new, message):
    with pytest.raises(ValueError, match=message):
        load(rezipped(saved, "model.json", lambda text: text.replace(old, new)))


def test_an_array_is_never_unpickled(saved, load):
    with pytest.raises(ValueError, match="Object arrays"):
        load(rezipped(saved, "arrays/0.npy", lambda _: array_header((1,), "|O") + bytes(8)))


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    monkeypatch.setattr(archive, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit"):
        model.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_saving_keeps_a_file_s_links_and_permissions(model, saved, tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    model.save(link)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (saved, 0o600)
    with pytest.raises(ValueError, match="folder"):
        model.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        model.save(tmp_path / "nowhere" / "model")
