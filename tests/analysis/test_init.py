"""What `init` chooses, what it marks, and that the lines it offers can be pasted."""

import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from coexdbscan import run
from coexdbscan.analysis.advice.check import check
from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.cli.group import main
from coexdbscan.errors import CoExDBSCANError, JobError
from coexdbscan.job.hints import FILL_IN, as_lines
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import dates, job_dict, make_job, read, soundings, write

RAMP = np.array([1.0, 2, 3])
ROW = ("n", RAMP)
TIME = ("n", RAMP, {"units": "hours since 2020-01-01"})


def granule(folder, variables, **about):
    return write(folder / "a.nc", {"lon": ROW, "lat": ROW, **variables}, **about)


def first_job(path, *variables, **options):
    write_job(path, path.with_suffix(".yaml"), variables, **options)
    return load_job(path.with_suffix(".yaml"))


def pasted(message):
    return [YAML(typ="safe").load(text) for text in re.findall(r"`([^`]*: [^`]*)`", str(message))]


@pytest.mark.parametrize(
    ("variables", "about"),
    [
        ({"a": {}, "z": {}, "z_error": {}}, {}),
        ({"a": {}, "z": {"ancillary_variables": "a"}}, {}),
        ({"a": {}, "z": {"coverage_content_type": "physicalMeasurement"}}, {}),
        (
            {"a": {"standard_name": "wind"}, "z": {"long_name": "snow depth"}},
            {"title": "Snow depth"},
        ),
        ({"a": {}, "lai": {}}, {"keywords": "Land > Leaf Area Index"}),
        ({"ozone_apriori": {}, "SolarZenithAngle": {}, "z": {}}, {"title": "Ozone"}),
        ({"a": {}, "vegetation_index": {}}, {"title": "Vegetation index"}),
        ({"a": {"flag_values": [1, 2, 3]}, "z": {}}, {}),
        ({"band1": {}, "band2": {}, "z": {}}, {}),
        ({"support_data/a": {}, "product/z": {}}, {}),
        ({"a": {"valid_max": 0.0, "standard_name": "rain"}, "z": {}}, {}),
        ({"a": {"long_name": "Number of observations"}, "ocean_tide": {}, "z": {}}, {}),
        ({"LaserEnergy": {}, "degrees_of_freedom": {}, "obs_count": {}, "z": {}}, {}),
        ({"NO2Error": {}, "z": {}}, {}),
        ({"angle": {}, "rain_1_hour": {}}, {}),
    ],
)
def test_the_main_variable_is_chosen_by_evidence(tmp_path, variables, about):
    path = granule(tmp_path, {name: (*ROW, attrs) for name, attrs in variables.items()}, **about)
    [chosen] = first_job(path).input.variables.values()
    assert chosen.path == [name for name in variables if name != "z_error"][-1]


def test_it_says_why_a_variable_is_clearly_the_main_one(tmp_path):
    path = granule(tmp_path, {"a": ROW, "rain": ROW, "rain_qc": ROW}, title="Rain")
    said = " ".join(write_job(path, tmp_path / "job.yaml"))
    assert "is rain: it matches the file's title or name; other variables give its error" in said


def test_a_guess_comes_with_five_candidates_that_have_values(tmp_path):
    variables = {name: (*ROW, {"long_name": f"all of\n{name}", "units": "K"}) for name in "bcdefg"}
    path = granule(tmp_path, {"a": ("n", RAMP * np.nan, {"units": "K"}), **variables})
    heading, *lines = write_job(path, tmp_path / "job.yaml")[0].splitlines()
    assert heading.startswith("The variable is a guess")
    assert lines == [f"  {name}  all of {name} [K]" for name in "bcdef"]
    assert list(load_job(tmp_path / "job.yaml").input.variables) == ["b"]


def test_a_variable_with_unknown_packing_is_chosen_and_its_scale_asked_for(tmp_path):
    path = granule(tmp_path, {"a": ROW, "rain": (*ROW, {"SCALING_FACTOR": 10})}, title="Rain")
    with pytest.raises(JobError, match=r"replace <fill in> in input\.variables\.rain\.scale$"):
        first_job(path)
    job = tmp_path / "a.yaml"
    job.write_text(job.read_text().replace(f'"{FILL_IN}"', "0.5"))
    assert read(load_job(job)).values["rain"].tolist() == [0.5, 1, 1.5]


def test_a_job_is_replaced_only_when_asked(tmp_path):
    path, job = granule(tmp_path, {"a": ROW, "z": ROW}), tmp_path / "job.yaml"
    write_job(path, job)
    again = ["init", str(path), "-o", str(job), "--variable", "z"]
    assert "Add --overwrite" in CliRunner().invoke(main, again).output
    assert list(load_job(job).input.variables) == ["a"]
    assert CliRunner().invoke(main, [*again, "--overwrite"]).exit_code == 0
    assert list(load_job(job).input.variables) == ["z"]


def test_variables_can_be_named(tmp_path):
    path = granule(tmp_path, {"g/Rain": ROW, "a": ROW, "b": ("n two", [[5, 6]] * 3)})
    got = read(first_job(path, "rain", "b[:, 1]")).values
    assert {name: values.tolist() for name, values in got.items()} == {
        "rain": [1, 2, 3],
        "b": [6] * 3,
    }
    with pytest.raises(JobError, match=r"no variable rian\. Did you mean g/Rain"):
        write_job(path, tmp_path / "other.yaml", ["rian"])


def test_like_groups_are_read_together(tmp_path):
    variables = {
        f"BEAM0{k}/{name}": (f"n{k}", RAMP[:k])
        for k in (2, 3)
        for name in ("lon_ground", "lat_ground", "height")
    }
    path = write(tmp_path / "a.nc", variables)
    job = first_job(path)
    assert (job.input.lon.path, job.input.variables["height"].path) == (
        "BEAM*/lon_ground",
        "BEAM*/height",
    )
    assert read(job).values["height"].tolist() == [1, 2, 1, 2, 3]
    path.with_suffix(".yaml").unlink()
    assert len(read(first_job(path, "BEAM02/height")).index) == 2


@pytest.mark.parametrize(("level", "column"), [(None, 1), (210, 2)])
def test_a_profile_is_read_at_a_level(tmp_path, level, column):
    ozone = np.arange(9.0).reshape(3, 3)
    path = granule(tmp_path, {"pressure": ("p", [850.0, 500, 200]), "ozone": ("n p", ozone)})
    assert read(first_job(path, level=level)).values["ozone"].tolist() == ozone[:, column].tolist()


def test_a_profile_for_each_species_is_read_at_a_level(tmp_path):
    gas = np.arange(24.0).reshape(3, 2, 4)
    heights = [[0, 10, 20, 30], [20, 30, 40, 50], [10, 20, 30, 40]]
    path = granule(tmp_path, {"gas": ("n species z", gas), "altitude": ("n z", heights)})
    assert read(first_job(path, "gas", level=20)).values["gas"].tolist() == [2, 8, 17]


def test_a_level_that_has_no_effect_is_reported(tmp_path):
    said = write_job(granule(tmp_path, {"rain": ROW}), tmp_path / "job.yaml", level=500)
    assert "--level has no effect" in said[0]


def test_a_result_gives_a_stored_column(tmp_path, client):
    path = granule(tmp_path, {"z_error": ROW, "time": TIME})
    output = tmp_path / "first.zarr"
    run(job_dict(str(path), "1d", variables=["z_error"], output=str(output)), client=client)
    assert list(first_job(output).input.variables) == ["z_error"]


def test_what_is_unknown_is_marked_and_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.nc", {"rain": ROW, "east": ROW, "north": ROW}, title="Rain")
    job = tmp_path / "my $job.yaml"
    said = CliRunner().invoke(main, ["init", "a.nc", "-o", job.name]).output
    commands = [shlex.split(line)[1:] for line in said.splitlines()[-2:]]
    assert commands == [["check", job.name], ["run", job.name]]
    for command in commands:
        outcome = CliRunner().invoke(main, command)
        assert outcome.exit_code == 2
        assert outcome.output.rstrip().endswith(f"replace {FILL_IN} in input.lon, input.lat")
    job.write_text(job.read_text().replace(FILL_IN, "east", 1).replace(FILL_IN, "north", 1))
    assert read(load_job(job)).values["rain"].tolist() == [1, 2, 3]


def test_a_named_variable_that_does_not_fit_is_marked(tmp_path):
    path = granule(tmp_path, {"a": ROW, "b": ("m", [1.0, 2])})
    with pytest.raises(JobError, match=r"replace <fill in> in input\.variables\.b$"):
        first_job(path, "a", "b")


def test_a_granule_without_values_still_gives_the_job(tmp_path):
    job = first_job(granule(tmp_path, {"rain": ("n", RAMP * np.nan), "time": TIME}))
    assert job.window
    assert read(job).dropped == {"missing rain": 3}


def test_every_commented_line_works_alone(tmp_path):
    others = {"b": ("n two", [[5, 6]] * 3), "misfit": ("m", [1.0, 2]), "a: #q[1]": ROW}
    path = granule(tmp_path, {"rain": ("n", -RAMP), "rain_qc": ROW, "time": TIME, **others})
    first_job(path)
    lines = path.with_suffix(".yaml").read_text().splitlines()
    offers = [k for k, line in enumerate(lines) if re.match(r" +# [a-z_0-9]+: ", line)]
    assert len(offers) == 6
    for k in offers:
        edited = [*lines[:k], lines[k].replace("# ", "", 1), *lines[k + 1 :]]
        (tmp_path / "edited.yaml").write_text("\n".join(edited))
        assert len(read(load_job(tmp_path / "edited.yaml")).index) == 3, lines[k]


@pytest.mark.parametrize("words", ["*a", "a`b", "x: {y} #", "null", "1e3", 'é\n"\\', "", "a, b"])
def test_any_text_survives_pasting(words):
    keys = {"a": {words: [words, None]}}
    assert pasted(as_lines(keys)) == [keys]


@pytest.mark.parametrize("name", ["x", "a `b`: #c"])
def test_the_lines_for_a_fill_can_be_pasted(tmp_path, name):
    path = soundings(tmp_path / "a.nc", **{name: [1700, 1800, -9999.99]})
    job = make_job(path, variables={"v": name})
    with pytest.raises(CoExDBSCANError) as refusal:
        read(job)
    offers = pasted(str(check(job)).partition("seems to")[2]) + pasted(
        str(refusal.value).partition("If that")[2]
    )
    assert [len(read(make_job(path, variables=line)).index) for line in offers] == [2, 2, 3]


@pytest.mark.parametrize(
    ("content", "key", "answer"),
    [
        (b"lon;lat;t;date\n1,500;2,500;3,500;2024-02-01\n", "decimal", ","),
        (b"lon,lat,t,date\n1.5,2.5,3.5,01/02/2024\n", "date_order", "dmy"),
        (b"lon,lat,t,date,\xb0\n1.5,2.5,3.5,2024-02-01,a\n", "encoding", "cp1252"),
    ],
)
def test_what_only_the_user_knows_of_a_table_is_marked(tmp_path, content, key, answer):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(JobError, match=rf"replace <fill in> in input\.table\.{key}$"):
        first_job(tmp_path / "a.csv")
    job = tmp_path / "a.yaml"
    assert "# Check the job, since line " in job.read_text()
    job.write_text(job.read_text().replace(f'{key}: "{FILL_IN}"', f'{key}: "{answer}"'))
    got = read(load_job(job))
    assert (got.lon[0], got.values["t"][0], dates(got.time, "D")) == (1.5, 3.5, ["2024-02-01"])
