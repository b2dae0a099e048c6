"""Array files give back what was written, or say that they are damaged."""

import json

import numpy as np
import pytest

from coexdbscan.pipeline.windows import records
from coexdbscan.storage.arrays import (
    ArrayFile,
    DamagedScratchError,
    note_of,
    writing_arrays,
)
from coexdbscan.storage.disk import OnDisk
from tests.pipeline.growing import flip


def test_any_range_reads_back(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "none": np.empty((0, 2)),
        "one_block": rng.normal(size=2048),
        "odd": rng.random(13) < 0.5,
        "rows": rng.integers(0, 9, (5000, 3)),
        "last": np.empty(0),
    }
    with writing_arrays(OnDisk(tmp_path / "a")) as writer:
        writer.add(**arrays)
        writer.note = ["note"]
    assert note_of(OnDisk(tmp_path / "a"), verify=True) == ["note"]
    with ArrayFile(OnDisk(tmp_path / "a")) as file:
        for name, array in arrays.items():
            np.testing.assert_array_equal(file[name], array)
            for start, stop in np.sort(rng.integers(0, len(array) + 1, (30, 2))).tolist():
                np.testing.assert_array_equal(file.read(name, start, stop), array[start:stop])


def test_every_flipped_bit_and_every_truncation_is_noticed(tmp_path):
    path = tmp_path / "a"
    with writing_arrays(OnDisk(path)) as writer:
        writer.add(a=np.arange(3, dtype=np.uint8), b=np.zeros(2))
        writer.note = ["note"]
    whole = path.read_bytes()
    for position in range(len(whole)):
        for bit in range(8):
            flip(path, position, bit)
            with pytest.raises(DamagedScratchError), ArrayFile(OnDisk(path)) as file:
                file["a"]
            flip(path, position, bit)
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert note_of(OnDisk(path)) is None


def test_a_search_is_right_or_refused(tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "a", 0
    keys = np.sort(rng.integers(10, 2**20, 100_000)).astype(np.uint32)
    with writing_arrays(OnDisk(path)) as writer:
        writer.add(before=np.ones(5))
        writer.add_sorted("keys", keys)
        writer.note = "note"
    whole = path.read_bytes()
    for page in range(keys.nbytes // 4096):
        damaged = bytearray(whole)
        damaged[page * 4096 : (page + 1) * 4096] = bytes([255 * (page % 2)]) * 4096
        path.write_bytes(damaged)
        assert note_of(OnDisk(path), verify=True) is None
        values = np.append(rng.choice(keys, 4), [0, 2**21]).astype(np.uint32)
        try:
            with ArrayFile(OnDisk(path)) as file:
                found = file.search("keys", values)
        except DamagedScratchError:
            refused += 1
        else:
            np.testing.assert_array_equal(found, np.searchsorted(keys, values))
    assert 10 < refused < 80


def test_a_file_without_checksums_is_not_adopted(tmp_path):
    """As the first release wrote them."""
    text = json.dumps([{"a": [0, "<f8", [1]]}, "note"]).encode()
    trailer = len(text).to_bytes(8, "little") + b"coexdb\x00\x01"
    (tmp_path / "a").write_bytes(bytes(8) + text + trailer)
    assert note_of(OnDisk(tmp_path / "a")) is None


def test_float32_values_take_half_the_space_and_every_bit_comes_back(tmp_path):
    rng = np.random.default_rng(0)
    single = rng.normal(size=20_000).astype(np.float32).astype(np.float64)
    last = [np.append(single[1:], odd) for odd in (-0.0, np.inf, 0.1, np.nan, 1e-42, 1e39)]
    whole = np.arange(len(single)).view(np.float64)
    columns, rows = [whole, single, *last], rng.permutation(20_000)
    with writing_arrays(OnDisk(tmp_path / "a")) as writer:
        writer.add_rows("table", records.pack([columns]), rows)
        writer.add_rows("column", single, rows)
    assert (tmp_path / "a").stat().st_size // len(rows) == 3 * 4 + 5 * 8 + 4
    with ArrayFile(OnDisk(tmp_path / "a")) as file:
        found = np.empty((len(columns), len(rows)), np.int64)
        records.unpack(file["table"], np.argsort(rows), found)
        assert np.array_equal(found, np.array(columns).view(np.int64))
        assert np.array_equal(file.read("column", 7, 19_000), single[rows[7:19_000]])
