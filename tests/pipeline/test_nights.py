"""Whatever an archive goes through, its result loses nothing, and equals a fresh run."""

import os

import pytest

from tests.pipeline.nights import Nights
from tests.pipeline.rolling import use_threads

# Each seed, with what it is known to reach. Between them they reach every kind of event.
SEEDS = {
    63: (
        "age, arrive, compared, damaged, duplicates: last, eps, exactly as foreseen, feature, "
        "feed moves on, feed stopped, glob, grid purged, hold purged, hole, hole forgotten, "
        "kill in overwrite, late grid, part of a granule pruned, period, prune, purge, rebuilt, "
        "rebuilt in overwrite, recall, removed: corrected, removed: forgotten, replace, "
        "reprocess, retention, scratch limit, secured in a hold, tiles, undefined feature, "
        "work folder lost"
    ),
    100: "duplicates: error, earlier format, forget, mended, move, purge in a hold, redo",
    38: "kill, refused, restore",
    94: "long rollback, rollback",
    60: "held",
}
MORE_SEEDS = range(1000, 1000 + int(os.environ.get("COEXDBSCAN_NIGHTS", "0")))


def play(folder, seed):
    nights = Nights(folder, seed, is_sampled=seed % 2 == 1)
    if seed % 4 == 0:
        nights.start_from_release()
        nights.day()
    return nights.play(8)


@pytest.mark.filterwarnings("error:.*is incomplete")
@pytest.mark.parametrize("seed", [*SEEDS, *MORE_SEEDS])
def test_nights(tmp_path, monkeypatch, seed):
    use_threads(monkeypatch)
    seen = play(tmp_path, seed)
    if seed in SEEDS:
        assert seen["compared"] >= 2
        assert {*SEEDS[seed].split(", ")} <= seen.keys()
