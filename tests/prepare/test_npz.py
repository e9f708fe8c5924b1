import os
import pathlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ssjax._src.errors import UserError
from ssjax._src.prepare.items import Item, Skipped
from ssjax._src.prepare.readers.folders import FeatureFile


def _read(path, items):
    file = FeatureFile(str(path))
    file.select(items, Skipped())
    found = zip(file.load(path, Skipped()), file.arrays(), strict=True)
    return {item.id: array for (item, _), array in found}


def _items(*names):
    return [Item(name, ["a cat"], "here") for name in names]


@given(
    features=arrays.arrays(
        st.sampled_from(["<f2", "<f4", ">f4", "<f8"]),
        arrays.array_shapes(min_dims=2, max_dims=3, max_side=3),
        elements=st.floats(-100, 100, width=16),
    ),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
    id_type=st.sampled_from("US"),
)
def test_features_round_trip(tmp_path_factory, features, order, save, id_type):
    path = tmp_path_factory.getbasetemp() / "round_trip.npz"
    names = [f"{n}.jpg" for n in range(len(features))]
    save(path, ids=np.array(names, id_type), features=np.array(features, order=order))
    found = _read(path, _items(*reversed(names)))
    for name, row in zip(names, features, strict=True):
        np.testing.assert_array_equal(found[name], np.atleast_2d(row))
        assert found[name].dtype == (np.float16 if features.itemsize == 2 else np.float32)


def test_integer_ids_are_cocos_numbers(tmp_path):
    np.savez(tmp_path / "f.npz", ids=[8, 7], features=[[0.5], [1.5]])
    found = _read(tmp_path / "f.npz", [Item("x.jpg", ["a cat"], "here", number=7)])
    assert found["x.jpg"].tolist() == [[1.5]]


class _MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("member", ["ids", "features"])
def test_a_pickle_is_refused_and_not_run(tmp_path, member):
    members = {"ids": ["x.jpg"], "features": [[1.0]], member: [_MakesFolder(tmp_path / "ran")]}
    np.savez(tmp_path / "f.npz", **members)
    with pytest.raises(UserError, match=f"'{member}' is a pickle"):
        _read(tmp_path / "f.npz", _items("x.jpg"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"names": ["x"], "features": [[1.0]]}, "no array 'ids', only names, features"),
        ({"ids": ["x", "y"], "features": [[1.0]]}, "2 ids and 1 rows"),
        ({"ids": ["x", "x"], "features": [[1.0], [2.0]]}, "'x' occurs twice"),
        ({"ids": ["x"], "features": [1.0]}, "must be floats of shape"),
        ({"ids": ["x"], "features": [[np.nan]]}, "features of x hold NaN"),
        ({"ids": ["other"], "features": [[1.0]]}, "look like 'other'"),
    ],
)
def test_misshapen_features_are_refused(tmp_path, members, message):
    np.savez(tmp_path / "f.npz", **members)
    with pytest.raises(UserError, match=message):
        _read(tmp_path / "f.npz", _items("x"))


@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = pathlib.Path(tmp_path / "f.npz")
    np.savez(path, ids=["x", "y"], features=np.zeros((2, 20_000), np.float32))
    data = bytearray(path.read_bytes())
    data[50_000] ^= 1
    path.write_bytes(data[:-100] if damage == "cut" else data)
    with pytest.raises(UserError, match=r"not a whole \.npz"):
        _read(path, _items("x"))
