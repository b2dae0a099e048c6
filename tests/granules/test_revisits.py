import numpy as np

from coexdbscan.granules.revisits import find_revisits
from coexdbscan.job.quantities import NO_TIME, SECOND

HOUR = 3600 * SECOND
LON, LAT = (axis.ravel() for axis in np.meshgrid(np.arange(40.0), np.arange(30.0)))


def field(time, shift=0.0):
    return LON + shift, LAT, np.broadcast_to(time, len(LON))


def test_hourly_fields_are_counted_in_one_piece_or_many():
    fields = [field(hour * HOUR) for hour in range(24)]
    assert find_revisits(fields) == (24, HOUR)
    assert find_revisits([tuple(map(np.concatenate, zip(*fields, strict=True)))]) == (24, HOUR)
    assert "`window: 1h`" in find_revisits(fields).advice()


def test_the_step_of_uneven_scans_is_rounded():
    fields = [field(scan * HOUR // 6 + scan**2 * SECOND // 10) for scan in range(6)]
    assert find_revisits(fields) == (6, HOUR // 6)


def test_swaths_copies_and_untimed_fields_are_no_revisits():
    assert find_revisits([field(hour * HOUR, shift=hour / 100) for hour in range(24)]) is None
    assert find_revisits([field(HOUR)] * 3) is None
    assert find_revisits([field(NO_TIME), field(HOUR)]) is None
    assert find_revisits([]) is None
