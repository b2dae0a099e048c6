"""Variables that hold text: single characters, arrays of characters, and strings."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.cf.decoding import Decoder
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, Key
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.expressions import spelled_number, unpadded
from coexdbscan.job.input import Variable


def holds_text(array: Array) -> bool:
    return array.dtype.kind in "SUOT"


class _Joined:
    """An array of characters, seen as strings that run along its last axis."""

    def __init__(self, characters: Array) -> None:
        self._characters, self._length = characters, characters.shape[-1]
        self.path, self.attrs = characters.path, characters.attrs
        self.shape = characters.shape[:-1]
        self.dtype = np.dtype(f"S{self._length}")

    @property
    def dims(self) -> tuple[str | None, ...]:
        return self._characters.dims[:-1]

    def read(self, key: Key) -> NDArray:
        characters = self._characters.read((*key, slice(0, self._length)))
        return np.ascontiguousarray(characters).view(self.dtype)[..., 0]


def as_strings(file: GranuleFile, array: Array, spec: Variable) -> Array:
    """Join characters along their last axis, unless the job or an array of numbers uses it too.

    So each of Argo's levels has its own flag, while its platform's name is one string.
    """
    if array.dtype != "S1" or not array.shape or not array.shape[-1]:
        return array
    picks = spec.subscripts
    reaches_last = "..." in picks[:-1] or ("..." not in picks and len(picks) == len(array.shape))
    if reaches_last or len(spec.dims) == len(array.shape):
        return array
    last = array.dims[-1]
    for other in filter(None, map(file.array, file.paths())):
        if not holds_text(other) and array.shape[-1] in other.shape:
            shares_axis = last in other.dims if last else other.shape == array.shape
            if shares_axis:
                return array
    return _Joined(array)


class TextDecoder(Decoder):
    """Its native values number the texts that it has met. 0 is the blank, which is missing.

    A text unpacks to the number that it spells, or else to NaN.
    """

    def __init__(self, array: Array, spec: Variable) -> None:
        self.array, self.spec = array, spec
        self.is_packed, self.is_flag, self.doubtful = False, True, set()
        self.fills, self.not_fills = set(spec.fill), set()
        self._codes = {"": 0}
        self._texts, self._spelled = [""], [math.nan]
        for name in ("_FillValue", "missing_value"):
            self._codes[unpadded(self._text(name))] = 0

    def native(self, stored: NDArray) -> NDArray:
        import pandas as pd

        if stored.dtype.kind == "S":
            keys = stored.view(np.uint8) if stored.itemsize == 1 else stored
            distinct, positions = np.unique(keys.ravel(), return_inverse=True)
            distinct = distinct.view(stored.dtype)
        else:
            positions, distinct = pd.factorize(stored.ravel().astype(object, copy=False))
        codes = [*map(self._code, distinct.tolist()), 0]  # pandas puts a missing value at -1
        return np.array(codes, np.int32)[positions].reshape(stored.shape)

    def _code(self, value: object) -> int:
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if not isinstance(value, str):
            kind = type(value).__name__
            raise MisfitError(f"{self.array.path} holds {kind} values, not numbers or text")
        text = unpadded(re.sub(r"\0.*", "", value, flags=re.DOTALL))
        if text not in self._codes:
            number = spelled_number(text)
            self._codes[text] = 0 if number in self.fills else len(self._texts)
            self._texts.append(text)
            self._spelled.append(math.nan if number is None else float(number))
        return self._codes[text]

    def missing(self, stored: NDArray) -> NDArray[np.bool_] | None:
        return None if stored.all() else stored == 0

    def unpack(self, stored: NDArray) -> NDArray[np.float64]:
        numbers = np.array(self._spelled) * (self.spec.scale or 1) + (self.spec.offset or 0)
        return numbers[stored]

    def whole(self, stored: NDArray) -> NDArray:
        return self.unpack(stored)

    def is_one_of(self, stored: NDArray, texts: Sequence[str]) -> NDArray[np.bool_]:
        # A fill reads as a blank, so only a blank asks for it.
        codes = [self._codes.get(text) or -1 if text else 0 for text in texts]
        return np.isin(stored, codes)

    def words(self, stored: NDArray) -> list[str]:
        codes = np.flatnonzero(np.bincount(stored.ravel(), minlength=1)[1:]) + 1
        return sorted(self._texts[code] for code in codes if math.isnan(self._spelled[code]))
