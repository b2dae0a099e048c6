"""The estimator against PyPI's `dbscan` and scikit-learn, on all cores, with labels checked."""

import dbscan
import netCDF4
import numpy as np
from scipy.spatial import KDTree
from sklearn.cluster import DBSCAN

from benchmarks import shapes
from benchmarks.measure import best_seconds, data_folder, print_table
from coexdbscan import (
    CoExDBSCAN,
    Dim,
    Dims,
    ExpandConstraint,
    LocalSlope,
    MaxDifference,
    MSEChange,
    PairConstraint,
    ResidualRatio,
    SameFit,
)
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.core.summary import mse

HEADER = ["Data", "Points", "Clusters", "Ours, s", "Peer, s", "Times as fast"]


def same_clusters(model, points, eps, labels, core):
    """Check labels against a peer's, and count the core points that the peer missed.

    The peers number clusters differently, and `dbscan` gives border points to any in reach. From
    3-D on it can overlook neighbours. SciPy then settles who is core, and each of the peer's
    clusters must lie within one of ours.
    """
    rows = model.core_sample_indices_
    if len(disputed := np.setxor1d(rows, core, assume_unique=True)):
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        counts = tree.query_ball_point(points[disputed], eps, return_length=True)
        assert np.array_equal(counts >= model.min_samples, np.isin(disputed, rows)), "wrong core"
        pairs = np.unique(model.labels_[core] << 32 | labels[core])
        assert len(pairs) == len(np.unique(labels[core])), "a cluster is split"
        return len(disputed)
    assert np.array_equal(model.labels_ < 0, labels < 0), "noise differs"
    pairs = np.unique(model.labels_[rows] << 32 | labels[rows])
    assert len(pairs) == model.labels_.max() + 1 == len(np.unique(labels[rows])), "clusters differ"
    return 0


def pypi(points, eps, min_samples):
    labels, core = dbscan.DBSCAN(points, eps=eps, min_samples=min_samples)
    return labels, np.flatnonzero(core)


def sklearn(points, eps, min_samples):
    model = DBSCAN(eps, min_samples=min_samples, n_jobs=-1).fit(points)
    return model.labels_, model.core_sample_indices_


def race(name, model, data, peer, points, eps):
    """One row. The peer gets `points` ready made, and no constraints."""
    answer = []

    def theirs():
        answer[:] = peer(points, eps, model.min_samples)

    model.fit(data[:1000])  # loads the kernels
    repeats = 3 if peer is pypi and len(points) <= 1_000_000 else 1
    _, peers = best_seconds(lambda: None, theirs, repeats=repeats)
    [ours] = best_seconds(lambda: model.fit(data), repeats=3)
    if not model.constraints and (missed := same_clusters(model, points, eps, *answer)):
        name += f" (the peer misses {missed:,} core points)"
    found = f"{model.labels_.max() + 1:,}"
    return name, f"{len(data):,}", found, f"{ours:.3f}", f"{peers:.2f}", f"{peers / ours:.1f}"


def euclidean(name, points, neighbours, peer=pypi):
    eps = shapes.eps_for(points, neighbours)
    model = CoExDBSCAN(eps, min(neighbours // 2, 50))
    return race(f"{name}, {neighbours:,} neighbours", model, points, peer, points, eps)


def spherical(name, positions, neighbours):
    vectors = unit_vectors(*positions.T)
    eps = shapes.eps_for(vectors, neighbours)
    model = CoExDBSCAN(float(arc_km(eps)), min(neighbours // 2, 50), metric="great_circle")
    return race(f"{name}, {neighbours:,} neighbours", model, positions, pypi, vectors, eps)


def counts(options):
    return options.size([1_000_000, 10_000_000], [3000], quick=[1_000_000])


def real_positions():
    """The pixels of two real granules, with no filter."""
    folder = data_folder()
    for name, pattern, lon, lat in (
        ("TROPOMI", "s5p_ch4_orbit/*", "PRODUCT/longitude", "PRODUCT/latitude"),
        ("AMSR2", "ghrsst_amsr2/*", "lon", "lat"),
    ):
        for path in (folder / "granules").glob(pattern) if folder else ():
            with netCDF4.Dataset(path) as file:
                positions = np.ma.column_stack([file[lon][:].ravel(), file[lat][:].ravel()])
            yield name, np.ma.compress_rows(positions).astype(float)


def plane(options):
    """No constraint, 2-D, against `dbscan`. Target: 10, and 8 for swaths."""
    rng = np.random.default_rng(options.seed)
    cases = [(shapes.uniform, 10), (shapes.blobs, 30), (shapes.swaths, 100), (shapes.blobs, 2000)]
    rows = (euclidean(s.__name__, s(rng, n), k) for n in counts(options) for s, k in cases)
    print_table(HEADER, rows)


def sphere(options):
    """No constraint, great-circle, against `dbscan` on unit vectors. Target: as for `plane`."""
    rng = np.random.default_rng(options.seed)
    cases = [
        (shapes.globe, 10),
        (shapes.polar, 30),
        (shapes.swaths, 100),
        (shapes.globe_blobs, 2000),
    ]

    def rows():
        for count in counts(options):
            yield from (spherical(shape.__name__, shape(rng, count), k) for shape, k in cases)
        for name, positions in real_positions():
            yield spherical(name, positions[: options.size(None, 3000)], 30)

    print_table(HEADER, rows())


def dimensions(options):
    """3-D and 4-D against `dbscan`, then 8-D and 16-D against scikit-learn. Target: 2."""
    rng = np.random.default_rng(options.seed)
    cases = [
        (3, 1_000_000, pypi),
        (4, 1_000_000, pypi),
        (8, 100_000, sklearn),
        (16, 100_000, sklearn),
    ]
    rows = (
        euclidean(
            f"{dims}-D {shape.__name__}", shape(rng, options.size(count, 1000), dims), k, peer
        )
        for dims, count, peer in cases
        for shape, k in ((shapes.uniform, 20), (shapes.blobs, 200))
    )
    print_table(HEADER, rows)


def with_lines(rng, points):
    """Two more columns, y on a line in x whose slope drifts across the plane."""
    x = rng.standard_normal(len(points))
    slope = np.sin(points[:, 0] / np.ptp(points[:, 0]) * 20)
    return np.column_stack([points, x, slope * x + 0.3 * rng.standard_normal(len(points))])


def gates(options):
    """`MSEChange` against `dbscan` with no constraint. Target: 6 in the median row."""
    rng = np.random.default_rng(options.seed)

    def rows():
        for count in counts(options):
            for name, data in (
                ("swaths", shapes.swath_columns(rng, count)),
                ("blobs", with_lines(rng, shapes.blobs(rng, count))),
            ):
                points = np.ascontiguousarray(data[:, :2])
                eps = shapes.eps_for(points, 40)
                for delta in (1e-5, 1e-3, 1e3):
                    gate = [MSEChange(2, 3, delta)]
                    model = CoExDBSCAN(eps, 10, spatial_dims=[0, 1], constraints=gate)
                    yield race(f"{name}, delta {delta:g}", model, data, pypi, points, eps)

    print_table(HEADER, rows())


def regions(options):
    """`SameFit` at its defaults against `dbscan` with no constraint. Target: 1."""
    rng = np.random.default_rng(options.seed)

    def rows():
        for count in counts(options):
            swaths = shapes.swath_columns(rng, count)
            blobs = with_lines(rng, shapes.blobs(rng, count))
            for name, data in (("swaths", swaths), ("blobs", blobs)):
                points = np.ascontiguousarray(data[:, :2])
                eps = shapes.eps_for(points, 40)
                model = CoExDBSCAN(eps, 10, spatial_dims=[0, 1], constraints=[SameFit(2, 3)])
                yield race(name, model, data, pypi, points, eps)
            vectors = unit_vectors(*swaths[:, :2].T)
            eps = shapes.eps_for(vectors, 40)
            model.set_params(eps=float(arc_km(eps)), metric="great_circle")
            yield race("swaths on the sphere", model, swaths, pypi, vectors, eps)

    print_table(HEADER, rows())


class OwnDifference(PairConstraint):
    dim: Dim
    limit: float

    def holds(self, p, q):
        return -self.limit <= p[self.dim] - q[self.dim] <= self.limit


class OwnChange(ExpandConstraint):
    x: Dims
    y: Dim
    delta: float

    def holds(self, before, after, p):
        change = mse(after, self.x, self.y) - mse(before, self.x, self.y)
        return -self.delta < change < self.delta


def constraints(options):
    """100 neighbours, against scikit-learn with no constraint. Target: 25, and 40 for IASI."""
    count = options.size(1_000_000, 3000, quick=200_000)
    data = shapes.swath_columns(np.random.default_rng(options.seed), count)
    points = np.ascontiguousarray(data[:, :2])
    eps = shapes.eps_for(points, 100)
    each = [MaxDifference(3, 0.5), OwnDifference(3, 0.5), MSEChange(2, 3, 1e-4)]
    each += [OwnChange(2, 3, 1e-4), LocalSlope(2, 3, 0.02), ResidualRatio(2, 3, 4)]

    def rows():
        for constraint in each:
            model = CoExDBSCAN(eps, 20, spatial_dims=[0, 1], constraints=[constraint])
            yield race(type(constraint).__name__, model, data, sklearn, points, eps)
        if data_folder():
            from benchmarks.paper import iasi_columns

            iasi = iasi_columns()
            model = CoExDBSCAN(10, 200, spatial_dims=[0, 1], constraints=[MSEChange(2, 3, 1e-5)])
            yield race("The paper's IASI run", model, iasi, sklearn, iasi[:, :2].copy(), 10)

    print_table(HEADER, rows())


def one_place(rng, count):
    """Longitude and latitude within a few hundred metres, rising times in [0, 1], x and y."""
    positions = 10 + rng.normal(0, 0.001, (count, 2))
    return np.column_stack([positions, np.linspace(0, 1, count), rng.normal(size=(count, 2))])


def hot_spots(options):
    """One place, seen ten times as often, with eps 1 km on one thread. Target: at most 15."""
    rng = np.random.default_rng(options.seed)
    few = options.size(20_000, 300)
    cases = {
        "Time, 16 neighbours": lambda count: [MaxDifference(2, 8 / count)],
        "Time, most pairs": lambda count: [MaxDifference(2, 0.6)],
        "A feature, 16 neighbours": lambda count: [MaxDifference(3, 30 / count)],
        "Time and a feature": lambda count: [MaxDifference(2, 0.1), MaxDifference(3, 1)],
        "Time and a gate": lambda count: [MaxDifference(2, 8 / count), MSEChange(3, 4, 1)],
        "LocalSlope": lambda count: [LocalSlope(3, 4, 0.01)],
    }

    def seconds(constraints, count):
        data = one_place(rng, count)
        where = {"metric": "great_circle", "spatial_dims": [0, 1]}
        model = CoExDBSCAN(1, 10, constraints=constraints(count), n_jobs=1, **where)
        model.fit(data[:1000])  # loads the kernels
        return best_seconds(lambda: model.fit(data), repeats=3)[0]

    def rows():
        for name, constraints in cases.items():
            short, long = seconds(constraints, few), seconds(constraints, 10 * few)
            yield name, f"{short:.3f}", f"{long:.3f}", f"{long / short:.1f}"

    print_table(["Limit", f"{few:,} points, s", f"{10 * few:,} points, s", "Times as long"], rows())
