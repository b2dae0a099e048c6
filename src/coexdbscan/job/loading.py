"""From a job file or a mapping to a checked job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from coexdbscan.errors import ConstraintError, JobError
from coexdbscan.job.clustering import Clustering
from coexdbscan.job.hints import FILL_IN, unfilled
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job
from coexdbscan.job.paths import absolute
from coexdbscan.job.schema import as_list, explain
from coexdbscan.job.yaml_file import read_yaml

JobLike = str | os.PathLike[str] | Mapping[str, object] | Job
Methods = Mapping[str, type[Clustering]]


def load_job_with(methods: Methods, source: JobLike) -> Job:
    """`methods` has the keys that `clustering` may have, by method. The first is the default."""
    if isinstance(source, Job):
        return source
    if isinstance(source, Mapping):
        return _validate(source, Path.cwd(), "", methods)
    if not isinstance(source, str | os.PathLike):
        raise JobError(f"a job is the path of a YAML file or a dict, not {type(source).__name__}")
    path = Path(absolute(source, Path.cwd()))
    return _validate(read_yaml(path), path.parent, f"{source}: ", methods)


def load_reading_job(document: Mapping[str, Any], granules: object = None) -> Job:
    """The job of a result's `document`, good for reading its granules and for nothing else.

    It imports none of the code that the document names. `granules` replaces `input.granules`.
    """
    inputs = dict(document["input"]) | ({} if granules is None else {"granules": granules})
    return load_job_with({"": Clustering}, {**document, "input": inputs, "clustering": {}})


def _is_open(granules: object) -> bool:
    """Whether these are Datasets or DataFrames. Asking their libraries would import them."""
    kinds = [type(each) for each in as_list(granules)]
    return bool(kinds) and all(hasattr(k, "data_vars") or hasattr(k, "columns") for k in kinds)


def _validate(content: object, folder: Path, prefix: str, methods: Methods) -> Job:
    marked = unfilled(content)
    if marked:
        raise JobError(f"{prefix}replace {FILL_IN} in {', '.join(marked)}")
    dataset = None
    match content:
        case {"input": {"granules": granules, **inputs}, **rest} if _is_open(granules):
            dataset = granules
            content = {**rest, "input": {**inputs, "granules": DATASET}}
    try:
        job = Job.model_validate(content, context={"folder": folder, "methods": methods})
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error")
        kind = ConstraintError if isinstance(cause, ConstraintError) else JobError
        raise kind(prefix + explain(error)) from None
    job._folder, job._dataset = folder, dataset
    return job
