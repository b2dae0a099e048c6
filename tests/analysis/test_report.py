"""The report in a real browser, and the view of a result in a notebook."""

import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.analysis import write_report
from tests.archives import command, run_job, write_archive, write_granule

MARKUP = "<img src=x onerror=alert(1)>"
BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
# The report allows no script, so a page around it does the looking.
INSPECTOR = """<!DOCTYPE html><link rel="icon" href="data:,"><pre></pre>
<iframe src="report.html" onload="
  const page = this.contentDocument, links = [...page.querySelectorAll('[src], [href]')];
  document.querySelector('pre').textContent = encodeURIComponent(JSON.stringify({
    widths: [...page.images].map(image => image.naturalWidth),
    schemes: links.map(link => new window.URL(link.src || link.href).protocol),
    fetched: this.contentWindow.performance.getEntriesByType('resource').map(entry => entry.name),
    text: page.body.textContent,
  }))"></iframe>"""


@pytest.fixture(scope="module")
def result(client, tmp_path_factory):
    """Two days, with clusters of 30 and 20 on the first. Its names and units are markup."""
    folder = tmp_path_factory.mktemp("report") / MARKUP
    lon = np.repeat([10.0, 20, 10], [30, 20, 13]) + np.arange(63) / 1000
    v = np.append(np.arange(60.0), [np.nan] * 3)
    time = np.repeat([0, 86400], [50, 13])
    write_granule(folder / "in" / f"{MARKUP}.nc", lon, np.zeros(63), time=time, v=v)
    job = {
        "input": {
            "granules": str(folder / "in"),
            "variables": {"v": {"path": "v", "units": MARKUP}},
        },
        "window": "1d",
        "clustering": {"eps": "10 km", "min_samples": 3},
        "output": str(folder / "out.zarr"),
    }
    return run(job, client, progress=False)


@pytest.mark.slow
def test_in_a_browser(result, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    done = command("report", result.path, "-o", tmp_path / "report.html")
    assert done.returncode == 0, done.stderr
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *details):
            requests.append(self.path)

    flags = [*BROWSER_FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # it does not start as root otherwise
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/inspector.html"
        try:
            dom = subprocess.check_output([browser, *flags, url], text=True, timeout=120)
        finally:
            server.shutdown()
    page = json.loads(unquote(re.search("<pre>(.+?)</pre>", dom)[1]))
    assert requests == ["/inspector.html", "/report.html"]
    assert page["fetched"] == []
    assert set(page["schemes"]) == {"data:"}
    assert len(page["widths"]) == 3
    assert min(page["widths"]) > 500
    assert f"{MARKUP}.nc" in page["text"]


def test_what_the_report_says(result, tmp_path):
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert MARKUP not in page
    text = " ".join(re.sub("<[^>]+>", " ", page).split())
    assert "60 kept, 3 dropped, from 1 granule" in text
    assert re.search(
        r"2020-01-01 00:00 0 30 .* 2020-01-01 00:00 1 20 .* 2020-01-02 00:00 0 10", text
    )
    assert "3 4.8%" in text
    assert "min_samples: 3" in text
    assert f"numpy {np.__version__}" in text


def test_a_result_with_no_cluster_and_no_variable(client, tmp_path):
    source = write_archive(tmp_path / "in", [(0, 0), (50, 50)], granules=1)
    write_report(run_job(client, tmp_path / "out.zarr", source, 5, 2), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "There are no clusters." in page
    assert "No observation was dropped." in page


def test_the_notebook_view(result):
    view = result._repr_html_()
    assert MARKUP not in view
    assert "&lt;img src=x" in view
    assert "2 of 1d, starting 2020-01-01 00:00 UTC to 2020-01-02 00:00 UTC" in view
    assert "eps = 10.0 km" in view
    assert "10 kept" in result.window("2020-01-02")._repr_html_()
    assert "There are no clusters." in result.period("2030-01-01")._repr_html_()
