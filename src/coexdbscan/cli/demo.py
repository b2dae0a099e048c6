"""`coexdbscan demo`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH
from coexdbscan.errors import MissingExtraError

if TYPE_CHECKING:
    from coexdbscan.api.result import Result
    from coexdbscan.pipeline.session import Where


@click.command()
@click.argument("folder", type=PATH, default="demo")
@options.where
def demo(folder: Path, **where: "Unpack[Where]") -> None:
    """Cluster a small synthetic archive, and draw a map.

    It writes the archive, the job, the result and the map in FOLDER, which is `demo` by default.
    """
    from coexdbscan.api.run import run
    from coexdbscan.synthetic import write_demo

    # write_demo refuses any job but its own, so a result beside one is an earlier demo's.
    again = (folder / "job.yaml").exists()
    job = write_demo(folder)
    click.echo(f"Clustering half a day of synthetic IASI-like granules, as {job} describes.")
    result = run(job, overwrite=again, **where)
    click.echo(f"\n{_against_truth(result)}")
    store, image, job_file = (
        shlex.quote(str(folder / name)) for name in (result.root.name, "map.png", job.name)
    )
    try:
        from coexdbscan.analysis.plots.figures import plot_map, save
    except MissingExtraError as error:
        click.echo(f"There is no map, as {error}\nThen draw it:")
        click.echo(f"  coexdbscan plot {store} --kind map --tiles -o {image}")
    else:
        save(plot_map(result, tiles=True), folder / "map.png")
        click.echo(f"Wrote {folder / 'map.png'}, a map of the clusters with tiles and halos.")
    steps = {
        f"plot {store}": "the map beside each cluster's line",
        f"report {store}": "one page to share",
        f"export {store} clusters clusters.csv": "a table of the clusters",
        f"run {job_file} --overwrite": "after editing the job",
        "init GRANULE": "a job for your own files",
    }
    click.echo("\nTry next:")
    for step, purpose in steps.items():
        click.echo(f"  coexdbscan {step:{max(map(len, steps))}}  # {purpose}")


def _against_truth(result: "Result") -> str:
    import numpy as np

    from coexdbscan.analysis.scores import adjusted_rand
    from coexdbscan.text import counted

    if "truth" not in result.manifest.columns:
        return "The job does not store `truth`, so the clusters cannot be scored."
    truth, labels = (
        np.concatenate([chunk.read(name) for chunk in result.chunks()]).astype(int)
        for name in ("truth", "label")
    )
    masses, sizes = len(np.unique(truth[truth >= 0])), np.bincount(labels + 1)[1:]
    largest = np.sort(sizes)[::-1][:masses]
    return (
        f"The data has {masses} true air masses. The run found {counted(len(sizes), 'cluster')}, "
        f"whose largest {len(largest)} hold {largest.sum() / len(labels):.1%} of observations.\n"
        f"Agreement with the truth is {adjusted_rand(truth, labels):.2f} "
        "(adjusted Rand index: 1 is perfect, 0 is chance)."
    )
