"""Whatever an archive goes through, its result equals a fresh run over what was not forgotten."""

import pytest

from tests.pipeline.nights import Nights
from tests.pipeline.rolling import use_threads

# Each seed, with what it is known to reach. Between them they reach every kind of event.
SEEDS = {
    8: "format 1, arrive, purge, recall, replace, forget, rebuilt, held, move, duplicates: error",
    17: "kill, reprocess, scratch limit, feature, duplicates: last",
    88: "format 1, glob, eps, period, rebuilt in overwrite",
    128: "kill in overwrite, work folder lost, refused, tiles",
}


@pytest.mark.filterwarnings("error:.*is incomplete")
@pytest.mark.parametrize("seed", SEEDS)
def test_nights(tmp_path, monkeypatch, seed):
    use_threads(monkeypatch)
    nights = Nights(tmp_path, seed)
    if seed % 4 == 0:
        nights.start_from_format_1()
        nights.day()
    seen = nights.play(8)
    assert seen["compared"] >= 2
    assert {*SEEDS[seed].split(", ")} <= seen.keys()
