"""The files of the `predict` command. CSV goes through the reader that granules have."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from coexdbscan.errors import JobError
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.decoding import Decoder, decoded
from coexdbscan.granules.cf.time_clues import clock_columns
from coexdbscan.granules.cf.times import Clock, decode_parts
from coexdbscan.granules.failures import cause_of, library_call
from coexdbscan.granules.formats.granule_file import Array
from coexdbscan.granules.formats.tables.csv_file import CsvTable
from coexdbscan.granules.granule import ColumnUses
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.granules.positions import signed_degrees
from coexdbscan.granules.table_layout import PARQUET_SUFFIXES, TEXT_SUFFIXES
from coexdbscan.job.input import TimePart
from coexdbscan.job.schema import as_list, explain
from coexdbscan.job.tables import TableFormat

_AS_DECLARED = TimePart.model_construct(path="")
_ALL_ROWS = (slice(None),)
_FORMULA = re.compile(r"\s*([=@]|[-+].*[^-+\d.,eE%\s])")  # and not a number with its sign


class PointFile(NamedTuple):
    """`points` has the columns that `predict` needs, and `table` is the file's own content."""

    points: pd.DataFrame
    table: pd.DataFrame


def read_points(path: Path, names: Sequence[str], keys: TableFormat) -> PointFile:
    """Read the columns `names` from CSV or Parquet. `keys` say how a CSV file is written."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with library_call():
                table = pd.read_parquet(path, page_checksum_verification=True)
            table = table.reset_index() if any(table.index.names) else table
            return PointFile(table, table)
        if not path.name.lower().endswith(TEXT_SUFFIXES):
            raise MisfitError(f"the name must end in .parquet or in {', '.join(TEXT_SUFFIXES)}")
        uses = ColumnUses(frozenset(names), frozenset(names) - {"time"})
        with path.open("rb") as stream, ExitStack() as stack:
            return _from_csv(CsvTable(stream, keys, uses, None, stack, _as_option), names)
    except MisfitError as error:
        raise JobError(f"{path}: {error}") from None
    except OSError as error:
        raise JobError(f"{path} cannot be read: {cause_of(error)}") from None


def _as_option(keys: Mapping[str, object]) -> str:
    pairs = (f"{key}={each}" for key, value in keys.items() for each in as_list(value))
    return f"`{shlex.join(word for pair in pairs for word in ('--table', pair))}`"


def table_format(pairs: Sequence[str]) -> TableFormat:
    """Return the format that options such as `date_order=dmy` give. Raises JobError."""
    keys: dict[str, list[str]] = defaultdict(list)
    for key, _, value in (pair.partition("=") for pair in pairs):
        keys[key].append(value)
    try:
        return TableFormat.model_validate({k: v if len(v) > 1 else v[0] for k, v in keys.items()})
    except ValidationError as error:
        raise JobError(f"--table: {explain(error)}") from None


def without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with an apostrophe before any text that a spreadsheet would run."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    table = table.rename(columns=as_text)
    for name in (name for name in table.columns if table[name].dtype.kind == "O"):
        table[name] = table[name].map(as_text, na_action="ignore")
    return table


def _from_csv(file: CsvTable, names: Sequence[str]) -> PointFile:
    """Other columns than the positions stay text, so that 007 stays 007."""
    points = pd.DataFrame({name: _values(file, name) for name in names})
    columns, seen = {}, Counter[str]()
    for number, (heading, cells) in enumerate(file.as_written()):
        column = cells.to_pandas()
        if heading in ("lon", "lat"):
            array = _column(file, heading)
            column = pd.Series(decoded(file, array, array.read(_ALL_ROWS)))
        if heading or (column != "").any():
            name = heading or f"Unnamed: {number}"  # as pandas names these, and repeats
            columns[f"{name}.{seen[name]}" if seen[name] else name] = column
            seen[name] += 1
    return PointFile(points, pd.DataFrame(columns))


def _column(file: CsvTable, name: str) -> Array:
    try:
        is_detected = name in detection.STANDARD_NAMES and file.array(name) is None
        array = detection.detect(file, name, []) if is_detected else file.array(name)
    except MendableError:
        raise MisfitError(f"several columns could be {name}. Give one that heading") from None
    if array is None:
        raise MisfitError(f"has no column {name}, but only {', '.join(file.names(''))}")
    return array


def _values(file: CsvTable, name: str) -> NDArray:
    array = _column(file, name)
    if name == "time":
        if array.dtype.kind not in "MO":
            raise MisfitError(f"{array.path} must hold dates, such as 2017-06-01T12:00")
        try:
            parts = [array, *clock_columns(file, array)]
        except MendableError:
            raise MisfitError(
                f"{array.path} may be only the day. Put the date and the time of day in one column"
            ) from None
        clocks = [Clock(file, part, _AS_DECLARED) for part in parts]
        return decode_parts(clocks, [part.read(_ALL_ROWS) for part in parts]).view("M8[ns]")
    if name in ("lon", "lat"):
        array = signed_degrees(file, name, Decoder(file, array, _AS_DECLARED)) or array
    return decoded(file, array, array.read(_ALL_ROWS))
