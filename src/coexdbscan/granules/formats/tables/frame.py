"""A pandas DataFrame as a table."""

import pandas as pd
import pyarrow as pa

from coexdbscan.granules.formats.tables.columns import TableFile
from coexdbscan.granules.misfits import MisfitError


class FrameTable(TableFile):
    """The named levels of the index are columns too."""

    def __init__(self, frame: pd.DataFrame) -> None:
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        self._frame = frame.reset_index(levels) if levels else frame
        self._columns_read: dict[int, pa.ChunkedArray] = {}
        super().__init__([str(name) for name in self._frame.columns], len(frame))

    def _column(self, number: int) -> pa.ChunkedArray:
        if number not in self._columns_read:
            values = pa.array(self._frame.iloc[:, number], from_pandas=True)
            is_chunked = isinstance(values, pa.ChunkedArray)
            self._columns_read[number] = values if is_chunked else pa.chunked_array([values])
        return self._columns_read[number]

    def type_of(self, number: int) -> pa.DataType:
        try:
            return self._column(number).type
        except (pa.ArrowException, OverflowError):  # it is a fault only if the column is read
            return pa.float64()

    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        try:
            return self._column(number).slice(start, stop - start)
        except (pa.ArrowException, OverflowError) as error:
            cause = f"is not all numbers, all times or all text: {error.args[0]}"
            raise MisfitError(f"the column {self.name_of(number)} {cause}") from None
