"""Real `coexdbscan run` processes, and what they leave behind."""

import os
import subprocess
import sys
import warnings

import psutil
import yaml

from coexdbscan import open_result
from coexdbscan.synthetic import write_archive


def tiled_job(folder):
    """A job, as a dict without its output, for three windows of eight or more tiles each."""
    path = write_archive(folder, 12, 4000, per_window=4, job={"tiles": {"max_points": 6000}})
    job = yaml.safe_load(path.read_text())
    job["input"]["granules"] = str(folder / job["input"]["granules"])
    del job["output"]
    return job


class Run(psutil.Popen):
    """A run from the command line, whose job and temporary files are in `folder`."""

    def __init__(self, folder, job, output, *options, **popen):
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        (folder / "job.yaml").write_text(
            yaml.safe_dump({**job, "output": str(output)}, sort_keys=False)
        )
        super().__init__(
            [sys.executable, "-m", "coexdbscan", "run", folder / "job.yaml", *options],
            stderr=subprocess.PIPE,
            text=True,
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder / "tmp")},
            **popen,
        )
        self.log = ""

    def reach(self, stage):
        """Wait for the first progress line of a stage."""
        for line in self.stderr:
            self.log += line
            if f" {stage}: " in line:
                return
        raise AssertionError(f"the run ended before {stage}:\n{self.log}")

    def finish(self, status=0):
        with self:
            try:
                self.log += self.stderr.read()
            except BaseException:  # such as the test's timeout
                self.kill()
                raise
        assert self.wait() == status, f"exit status {self.wait()}\n{self.log}"
        assert "Traceback" not in self.log, self.log


def windows_of(output):
    """Every window's observations, cluster table and tiles, in a form that compares exactly."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is incomplete")
        result = open_result(output)
    found = {}
    for record in result.records:
        window = result.window(record.start)
        rows = window.observations.compute(scheduler="synchronous").to_dataframe()
        rows["granule"] = window.granules["name"].loc[rows["granule"]].to_numpy()
        rows = rows.sort_values(["granule", "index"])
        tables = rows, window.clusters(), window.tiles()
        found[record.start] = [hash(table.to_csv(index=False)) for table in tables]
    return found
