"""Open a file as a table, if it is one."""

from contextlib import ExitStack, closing
from typing import BinaryIO

from coexdbscan.granules.formats.granule_file import GranuleFile
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.table_layout import is_named_as_text
from coexdbscan.job.paths import without_secrets
from coexdbscan.job.tables import TableFormat

# A job may name a file of these formats, whatever its suffix. A web page gets its own message.
_OTHER_FORMATS = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF", b"\x0e\x03\x13", b"PK\x03", b"<")


def open_table(
    granule: Granule, stream: BinaryIO, head: bytes, stack: ExitStack
) -> GranuleFile | None:
    """`head` has the first bytes of the file. None if it is not a table."""
    if head.startswith(b"PAR1"):
        from coexdbscan.granules.formats.tables.parquet import ParquetTable

        return stack.enter_context(closing(ParquetTable(stream, granule.location, granule.part)))
    is_other = not head or head.lstrip().startswith(_OTHER_FORMATS)
    is_text = granule.table or is_named_as_text(without_secrets(granule.location))
    if is_other or not is_text:
        return None
    from coexdbscan.granules.formats.tables.csv_file import CsvTable

    keys = granule.table or TableFormat.model_construct()
    return CsvTable(stream, keys, granule.columns, granule.part, stack)
