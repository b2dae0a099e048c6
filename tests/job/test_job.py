import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from coexdbscan import Dim, MSEChange, PairConstraint
from coexdbscan.errors import JobError
from coexdbscan.job.loading import load_reading_job
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import job_dict, make_job

FULL = """\
input:
  granules: archive/**/*.nc
  time: [time, {attribute: offset, units: s}]
  level: {nearest: 4200, in: altitude, within: 500}
  variables:
    h2o: wv[:, 0, level]
    hdo: {path: "wv[:, 1, level]", fill: -9}
    quality: flag
  where: quality >= 2
  region: {west: 170, east: -170, south: -25, north: 50}
  period: {from: 2017-06-01, until: 2017-07-01}
features:
  log_h2o: log(h2o) / 0.2
  scaled_d: 1000 * (hdo / h2o - 1) / 20
window: 12h solar
clustering:
  eps: 556 km
  min_samples: 200
  subspace: {log_h2o: 50, time: 3 h}
  constraints:
    - {type: mse_change, x: log_h2o, y: scaled_d, delta: 1e-5}
    - type: at_least
      k: 1
      constraints:
        - {type: max_difference, dim: time, limit: 90 min}
        - {type: max_difference, dim: lat, limit: .inf}
output: clusters.zarr
"""
OWN = """\
from coexdbscan import Dim, PairConstraint

class Close(PairConstraint):
    dim: Dim
    limit: float = 1

    def holds(self, p, q):
        return abs(p[self.dim] - q[self.dim]) < self.limit
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return load_job(tmp_path / "job.yaml")

    return load


def test_a_full_job(load, tmp_path):
    job = load(FULL)
    assert job.output == tmp_path / "clusters.zarr"
    assert job.input.granules == (f"{tmp_path}/archive/**/*.nc",)
    assert job.columns == ["h2o", "hdo", "quality", "log_h2o", "scaled_d"]
    assert (job.window.length_ns, job.window.solar) == (12 * 3600 * 10**9, True)
    assert (job.clustering.eps_km, job.clustering.subspace["time"]) == (556, 10_800)
    assert job.clustering.constraints[0] == MSEChange("log_h2o", "scaled_d", 1e-5)
    assert job.clustering.constraints[1].constraints[0].limit == 5400
    assert (job.tiles.max_points, job.tiles.size, job.tiles.exact) == (2_000_000, None, False)


def test_a_job_survives_its_document_sorted_keys_and_pickling(load):
    job = load(FULL)
    assert load_job(json.loads(json.dumps(job.document(), sort_keys=True))) == job
    assert pickle.loads(pickle.dumps(job)) == job


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("556 km", "556000m  # a comment"),
        ("12h solar", "0.5 days Solar"),
        ("90 min", "1.5h"),
        ("1e-5", "0.00001"),
        ("log(h2o) / 0.2", "(log( h2o )/.2)"),
        ("x: log_h2o", "x: [log_h2o]"),
        ("wv[:, 0, level]", "/wv[0:,0,level]"),
        ("from: 2017-06-01", "from: '2017-06-01T02:00+02:00'"),
        ("archive/**/*.nc", "[elsewhere]\n  duplicates: error\n  lon:"),
        ("output: clusters.zarr", "output: b.zarr\ntiles: {max_points: 2_000_000, exact: false}"),
        ("{log_h2o: 50, time: 3 h}", "{time: 180 min, log_h2o: 50.0}"),
        ("\n", "\r\n"),
        (":, 0, level", ":,\xa00,\xa0level"),
    ],
)
def test_spelling_leaves_the_identity_alone(load, old, new):
    assert old in FULL
    assert json.dumps(load(FULL.replace(old, new)).identity()) == json.dumps(load(FULL).identity())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("556 km", "556 m"),
        (" solar", ""),
        ("1e-5", "2e-5"),
        (">= 2", "> 2"),
        ("fill: -9", "fill: -8"),
        ("within: 500", "within: 400"),
        ("west: 170", "west: 171"),
        ("2017-07-01", "2017-07-02"),
        ("output:", "tiles: {size: 30}\noutput:"),
    ],
)
def test_meaning_changes_the_identity(load, old, new):
    assert load(FULL.replace(old, new)).identity() != load(FULL).identity()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks(load, encoding):
    assert load(FULL, encoding) == load(FULL)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "min_samples",
            "min_sample",
            "clustering: unknown key 'min_sample'. Did you mean min_samples",
        ),
        ("  min_samples: 200\n", "", "clustering.min_samples: is required"),
        ("output: clusters.zarr", "", "output: is required"),
        ("output: clusters.zarr", "output: ftp://host/c.zarr", "output: "),
        ("556 km", "556", "clustering.eps: .* unit"),
        ("556 km", "1,500 km", "clustering.eps: "),
        ("556 km", "nan km", "clustering.eps: "),
        ("556 km", "0 km", "clustering.eps: must be above 0"),
        ("556 km", "-1 km", "clustering.eps: must be above 0"),
        ("samples: 200", "samples: 0", "clustering.min_samples: "),
        ("samples: 200", "samples: true", "clustering.min_samples: "),
        ("samples: 200", "samples: 2.5", "clustering.min_samples: "),
        ("samples: 200", "samples: 200\n  min_samples: 3", "line 19: .*duplicate key"),
        ("samples: 200", "samples: 200\n  noise: 0.1", "noise does not apply"),
        ("samples: 200", "samples: 200\n  method: bacteria_farm", "does not apply"),
        ("12h solar", "12", "window: .* unit"),
        ("12h solar", "12m", "window: .* unit"),
        ("90 min", "5400", r"clustering.constraints\[1\]: .* unit"),
        ("time: 3 h", "time: 3", "clustering.subspace: .* unit"),
        ("mse_change", "mse_chnage", "Did you mean mse_change"),
        ("mse_change", "absent.module:Name", "cannot import absent.module"),
        ("mse_change", "os:system", "no constraint class system"),
        ("delta: 1e-5", "detla: 1e-5", "Did you mean delta"),
        (", delta: 1e-5", "", "needs the parameter delta"),
        ("delta: 1e-5", "delta: -1", r"constraints\[0\]: .*delta"),
        ("y: scaled_d", "y: scaled", r"constraints\[0\]: 'scaled' .* Did you mean scaled_d"),
        ("quality >=", "qualty >=", "input.where: .* Did you mean quality"),
        ("log(h2o)", "log(log_h2o)", "features.log_h2o: it is made from itself"),
        ("quality: flag", "quality: flag\n    label: x", "label is reserved"),
        ("quality: flag", "quality: flag\n    a b: x", "'a b' cannot be a name"),
        ("quality: flag", "quality: flag\n    log_h2o: x", "a variable already has this name"),
        ("quality: flag", "quality:", "input.variables.quality: must be a path"),
        ("0, level]", "1 0, level]", "subscript '1 0'"),
        ("0, level]", "0, lvl]", "input.variables.h2o.*subscript 'lvl'"),
        ("  level: {nearest: 4200, in: altitude, within: 500}\n", "", "needs `level"),
        ("south: -25", "south: 60", "input.region: south"),
        ("2017-06-01", "01/06/2017", "input.period.from: .* not a date"),
        ("2017-06-01", "2017-08-01", "input.period: `from` must be before"),
        ("2017-06-01", "2017-06-31", "day is out of range"),
        ("archive/**/*.nc", "*.nc", "line 2: .* quote"),
        ("archive/**/*.nc", "!!python/name:os.system", "line 2: "),
        (FULL, "", "must be a mapping"),
    ],
    ids=lambda text: text[:16],
)
def test_errors_name_the_field(load, old, new, message):
    assert old in FULL
    with pytest.raises(JobError, match=rf"job\.yaml.*{message}"):
        load(FULL.replace(old, new))


def test_bacteria_farm_has_defaults_and_no_eps():
    job = load_job(job_dict("a.nc") | {"clustering": {"method": "bacteria_farm"}})
    assert (job.clustering.noise, job.clustering.seed) == (0.05, 0)
    assert load_job(job.document()) == job


def test_every_listed_variable_is_stored():
    keys = {"variables": ["g/a", "b", "c[:, 0]", "d"], "where": "a + b + c > 0"}
    job = make_job("x", features={"f": "b"}, clustering={"weight": "c"}, **keys)
    assert job.columns == ["a", "b", "c", "d", "f"]
    assert job.filters == {"a"}


def test_the_document_has_no_secrets():
    options = {"key": "hush", "secret": "hush", "client_kwargs": {"x": "hush"}, "anon": False}
    job = make_job("https://me:hush@127.0.0.1/a.nc?signature=hush", storage_options=options)
    assert "hush" not in json.dumps(job.document())
    assert job.document()["input"]["storage_options"] == {"anon": False}


def _own_job(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "my_rules.py").write_text(source)
    constraint = {"type": "my_rules:Close", "dim": "time", "limit": "2 min"}
    (folder / "job.yaml").write_text(
        json.dumps(job_dict("a", clustering={"constraints": constraint}))
    )
    return load_job(folder / "job.yaml")


def test_a_module_beside_the_job_reaches_a_process_that_cannot_import_it(tmp_path):
    job = _own_job(tmp_path, OWN)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).clustering.constraints)"
    shown = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(job))
    assert b"Close(dim='time', limit=120.0)" in shown
    assert load_job(job.document()) == job


def test_jobs_do_not_share_modules_of_one_name(tmp_path):
    first, second = _own_job(tmp_path / "a", OWN), _own_job(tmp_path / "b", OWN.replace("<", ">"))
    assert first.identity() != second.identity()


def test_a_reading_job_imports_nothing(tmp_path):
    document = _own_job(tmp_path, OWN).document()
    (tmp_path / "my_rules.py").write_text("raise SystemExit")
    assert load_reading_job(document).input.granules == (f"{tmp_path}/a",)


def test_constraint_objects_of_local_classes_can_be_pickled():
    class Local(PairConstraint):
        dim: Dim

        def holds(self, p, q):
            return True

    job = make_job("a", clustering={"constraints": [Local("lat")]})
    assert pickle.loads(pickle.dumps(job)).identity() == job.identity()


def test_the_examples_load():
    examples = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
    assert len([load_job(path) for path in examples]) >= 4


@pytest.mark.parametrize("form", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"])
def test_nested_aliases_are_refused_before_they_are_expanded(load, form):
    levels = [f"a{n + 1}: &a{n + 1} " + form.format(f"*a{n}") for n in range(30)]
    with pytest.raises(JobError, match=r"aliases .* 100,000 characters"):
        load("\n".join(["a0: &a0 {x: 1}", *levels]))


def test_aliases_work_unless_they_hold_themselves(load):
    rest = "clustering: {eps: 1 km, min_samples: 2}\noutput: o\ninput: "
    job = load(rest + "{granules: a, variables: {x: &x {path: x, fill: 9}, y: {<<: *x, path: y}}}")
    assert job.input.variables["y"].fill == (9,)
    with pytest.raises(JobError, match="aliases"):
        load(rest + "&i {granules: [*i]}")


def test_tiles_far_smaller_than_eps_are_refused():
    assert load_job(job_dict("a.nc") | {"tiles": {"size": 0.005}}).tiles.size == 0.005
    with pytest.raises(JobError, match=r"tiles.size: 0.001° is below the limit of 0.0045°"):
        load_job(job_dict("a.nc") | {"tiles": {"size": 0.001}})
