"""The conventions of CF and HDF-EOS for one variable: missing values, packing, flags and units."""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules import corrections
from coexdbscan.granules.cf.attributes import (
    is_words_with_digits,
    names_by_role,
    numbers,
    was_misread,
)
from coexdbscan.granules.formats.granule_file import (
    DEFAULT_FILLS,
    DOUBTFUL_FILL,
    FOLLOWS_CF,
    UNCORRECTED,
    Array,
    GranuleFile,
    text,
    units_of,
)
from coexdbscan.granules.misfits import MisfitError, PackingError
from coexdbscan.job.expressions import as_bits, spelled_number
from coexdbscan.job.hints import FILL_IN, as_yaml, nearest_names
from coexdbscan.job.input import Variable

_AS_DECLARED = Variable.model_construct(path="")


def _as_meant(number: float) -> Decimal:
    """0.01 for the float32 nearest to 0.01, even if it has since been widened to float64."""
    single = np.float32(number) if abs(number) < 1e38 else None
    if single is not None and float(single) == number:
        short = Decimal(str(single)).normalize()
        if len(short.as_tuple().digits) <= 7 and math.frexp(number)[0] != 0.5:
            return short
    return Decimal(repr(number))


@lru_cache(maxsize=256)
def _packing(scale: float, offset: float) -> tuple[float, float, float]:
    """(a, b, c) such that (stored × a + b) / c rounds once, to the decimal that was meant."""
    factor, shift = _as_meant(scale), _as_meant(offset)
    if not (factor.is_finite() and shift.is_finite() and factor):
        raise MisfitError(f"has scale_factor {scale} and add_offset {offset}")
    digits = -min(0, *(int(part.normalize().as_tuple().exponent) for part in (factor, shift)))
    if digits > 22:  # beyond this, float64 cannot hold the power of ten
        return float(factor), float(shift), 1.0
    return float(factor * 10**digits), float(shift * 10**digits), float(10**digits)


def _came_from_hdf4(array: Array, file: GranuleFile) -> bool:
    if FOLLOWS_CF in array.attrs:
        return False
    if any(name in array.attrs for name in ("calibrated_nt", "add_offset_err", "HDF4_OBJECT_NAME")):
        return True
    return text(file.attributes("").get("HDFEOSVersion")).startswith("HDFEOS_V2")


class Decoder:
    """Turns a variable's stored values into numbers. Fills and ranges are in stored units."""

    def __init__(
        self, file: GranuleFile, array: Array, spec: Variable, bit_field: bool = False
    ) -> None:
        if array.dtype.kind not in "iufb":
            raise MisfitError(f"{array.path} holds {array.dtype.name} values, not numbers")
        self.array, self.spec = array, spec
        self.spellings = names_by_role(tuple(array.attrs))
        self.packing = _packing(*self._scale_and_offset(file))
        self.is_packed = self.packing != (1, 0, 1)
        self.unsigned = array.dtype.kind == "i" and self._is_unsigned()
        bit_field = bit_field or "flag_masks" in array.attrs
        self.fills = self._fills(bit_field)
        self.not_fills = {float(self._like_stored(value)) for value in spec.not_fill}
        self.doubtful = set(self._numbers(DOUBTFUL_FILL)) - self.fills - self.not_fills
        self.is_flag = bit_field or "flag_meanings" in array.attrs or "flag_values" in array.attrs
        self.range = (-math.inf, math.inf) if bit_field else self._valid_range()
        self._note_corrections(file, bit_field)

    def _note_corrections(self, file: GranuleFile, bit_field: bool) -> None:
        """Record the reasons for which these values differ from those of release 0.2.0."""
        attrs, spec = self.array.attrs, self.spec
        names = [*self.spellings["fill"], "valid_range", "valid_min", "valid_max"]
        names += self.spellings["scale"] if spec.scale is None else []
        names += self.spellings["offset"] if spec.offset is None else []
        if any(was_misread(attrs[name]) for name in names if name in attrs):
            corrections.note("numbers in attributes that are text")
        if UNCORRECTED in attrs:
            try:
                plain = Decoder(file, cast(Array, attrs[UNCORRECTED]), spec, bit_field)
            except MisfitError:
                plain = None
            if plain is None or plain._rules() != self._rules():
                corrections.note("the quirks of a known product")

    def _rules(self) -> tuple[object, ...]:
        return self.packing, self.unsigned, self.fills, self.range

    def _text(self, name: str) -> str:
        return text(self.array.attrs[name]) if name in self.array.attrs else ""

    def _numbers(self, name: str) -> list[float]:
        return numbers(self.array.attrs[name]) if name in self.array.attrs else []

    def _is_unsigned(self) -> bool:
        """By `_Unsigned`, or for bytes by a valid range that needs the top bit (CF 2.2)."""
        if declared := self._text("_Unsigned"):
            return declared.lower() == "true"
        if self.array.dtype.itemsize > 1:
            return False
        low, high = self._bounds()
        if self.is_packed and type(high) is float:  # these are in unpacked units
            return False
        # A range that is itself in bytes gives 255 as -1.
        return (127 < high <= 255 and not -math.inf < low < 0) or (high < 0 and low in (0, 1))

    def _scale_and_offset(self, file: GranuleFile) -> tuple[float, float]:
        """Only CF says which way an offset goes. HDF4 subtracts it, before scaling."""
        self._refuse_unknown_packing()
        scale = self._one_number("scale", 1) if self.spec.scale is None else self.spec.scale
        if self.spec.offset is not None:
            return scale, self.spec.offset
        offset = self._one_number("offset", 0)
        if offset and (
            "add_offset" not in self.spellings["offset"] or _came_from_hdf4(self.array, file)
        ):
            a, b = _as_meant(scale), _as_meant(offset)
            cf, hdf4 = (
                as_yaml(self.spec.long_form(self.array.path, scale=float(a), offset=float(shift)))
                for shift in (b, -a * b)
            )
            raise PackingError(
                f"{self.array.path} has the offset {offset:g}, but may not follow CF. See the "
                f"product's guide. For scale × (stored - offset), as in HDF4, write `{hdf4}`. "
                f"For stored × scale + offset, write `{cf}`",
                self.array.path,
                ("scale", "offset"),
            )
        return scale, offset

    def _refuse_unknown_packing(self) -> None:
        """Stop at an attribute that looks like a scale or an offset, but cannot be applied."""
        scale = self._unknown_attribute("scale", 1) if self.spec.scale is None else None
        offset = self._unknown_attribute("offset", 0) if self.spec.offset is None else None
        unknown = {key: name for key, name in (("scale", scale), ("offset", offset)) if name}
        if not unknown:
            return
        said = " and ".join(f"{name} = {self._text(name):.40}" for name in unknown.values())
        line = as_yaml(self.spec.long_form(self.array.path, **dict.fromkeys(unknown, FILL_IN)))
        raise PackingError(
            f"{self.array.path} has {said}, which looks like packing, but products differ in what "
            f"they mean by it. See the product's guide, and write `{line}` such that a value is "
            "stored × scale + offset. A scale of 1 and an offset of 0 keep the stored values",
            self.array.path,
            tuple(unknown),
        )

    def _unknown_attribute(self, role: str, neutral: float) -> str | None:
        """Return the name of a seeming scale or offset, unless one that is understood is there."""
        known = self.spellings[role]
        if any(map(self._numbers, known)):
            return None
        for name in known:
            # Unlike "slope" and "offset", CF's own names cannot be about anything else.
            is_cf = name.lower().startswith(("scale", "add"))
            if is_cf and is_words_with_digits(self.array.attrs[name]):
                return name
        others = self.spellings[f"unknown {role}"]
        return next((name for name in others if set(self._numbers(name)) - {neutral}), None)

    def _one_number(self, role: str, default: float) -> float:
        for name in self.spellings[role]:
            if found := self._numbers(name):
                if len(found) > 1 and len(set(found)) > 1:
                    raise PackingError(
                        f"{self.array.path} has several values of {name}: give `{role}`",
                        self.array.path,
                        (role,),
                    )
                return float(found[0])
        return default

    def _like_stored(self, number: float) -> float:
        """An attribute's number, with the sign and the precision of the stored values."""
        dtype = self.array.dtype
        if self.unsigned and number < 0:
            return number + 256**dtype.itemsize
        if dtype.kind == "f" and dtype.itemsize == 4 and abs(number) <= 3.4028235e38:
            return float(np.float32(number))
        return number

    def _fills(self, bit_field: bool) -> set[float]:
        dtype = self.array.dtype
        fills = self._numbers("_FillValue")
        # Every pattern of a 16-bit field can be real, and an unsigned fill lies mid-range.
        spare = not (self.unsigned or (bit_field and dtype.itemsize == 2))
        if (dtype.kind == "f" or (spare and not fills)) and dtype.str[1:] in DEFAULT_FILLS:
            fills.append(DEFAULT_FILLS[dtype.str[1:]])
        for name in self.spellings["fill"]:
            fills += self._numbers(name) if name != "_FillValue" else []
        fills += self.spec.fill
        return {self._like_stored(fill) for fill in fills if math.isfinite(fill)}

    def _bounds(self) -> list[float]:
        bounds = self._numbers("valid_range")
        if len(bounds) == 2:
            return bounds
        low, high = self._numbers("valid_min"), self._numbers("valid_max")
        return [low[0] if low else -math.inf, high[0] if high else math.inf]

    def _valid_range(self) -> tuple[float, float]:
        bounds = self._bounds()
        given = [bound for bound in bounds if math.isfinite(bound)]
        if given and self.is_packed and self.array.dtype.kind in "iu" and type(given[0]) is float:
            # Float bounds on packed integers are in unpacked units, if they can be.
            factor, shift, divisor = self.packing
            packed = sorted((bound * divisor - shift) / factor for bound in bounds)
            if all(abs(p) <= 256**self.array.dtype.itemsize for p in packed if math.isfinite(p)):
                return packed[0] - 0.01, packed[1] + 0.01
        low, high = (self._like_stored(b) if math.isfinite(b) else b for b in bounds)
        return (low, high) if low <= high else (-math.inf, math.inf)

    @cached_property
    def units(self) -> str:
        return units_of(self.array) if self.spec.units is None else self.spec.units

    def native(self, stored: NDArray) -> NDArray:
        """The stored values in this machine's byte order, and unsigned where they should be."""
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        if stored.dtype.kind == "b" or (self.unsigned and stored.dtype.kind == "i"):
            return stored.view(f"u{stored.itemsize}")
        if self.unsigned and stored.dtype.kind == "f":
            return np.where(stored < 0, stored + 256**self.array.dtype.itemsize, stored)
        return stored

    def missing(self, stored: NDArray) -> NDArray[np.bool_] | None:
        """Which values are missing. None if the extremes show that none can be."""
        if not stored.size:
            return None
        least, most = stored.min().item(), stored.max().item()
        low, high = self.range
        tests = []
        if not (math.isfinite(least) and math.isfinite(most)):
            tests.append(~np.isfinite(stored))
            least, most = -math.inf, math.inf
        if least < low:
            tests.append(stored < low)
        if most > high:
            tests.append(stored > high)
        least, most = max(least, low), min(most, high)
        with np.errstate(over="ignore"):
            tests += [stored == fill for fill in self.fills if least <= fill <= most]
        for test in tests[1:]:
            tests[0] |= test
        return tests[0] if tests else None

    def unpack(self, stored: NDArray) -> NDArray[np.float64]:
        """The values in their units. Missing ones are not marked."""
        if not self.is_packed:
            return stored.astype(np.float64, copy=False)
        factor, shift, divisor = self.packing
        with np.errstate(over="ignore"):
            values = np.multiply(stored, factor, dtype=np.float64)
        if shift:
            values += shift
        values /= divisor
        return values

    def decode(self, stored: NDArray) -> NDArray[np.float64]:
        """The values in their units, with NaN for missing ones."""
        values, missing = self.unpack(stored), self.missing(stored)
        return values if missing is None else np.where(missing, np.nan, values)

    def whole(self, stored: NDArray) -> NDArray:
        """The values that bits are taken of."""
        return stored

    def is_one_of(self, stored: NDArray, texts: Sequence[str]) -> NDArray[np.bool_] | None:
        """Where the values are one of these texts. None if they are numbers."""
        return None

    def words(self, stored: NDArray) -> list[str]:
        """The distinct texts among the values that spell no number."""
        return []

    @property
    def meanings(self) -> list[str]:
        return self._text("flag_meanings").replace(",", " ").split()

    def flag_test(self, meaning: str) -> tuple[int | None, int | None]:
        """The entries of `flag_masks` and `flag_values` for a meaning."""
        if meaning not in self.meanings:
            hint = nearest_names(meaning, self.meanings)
            raise MisfitError(f"{self.array.path} has no {meaning!r} in its flag_meanings. {hint}")
        position = self.meanings.index(meaning)
        mask, value = (
            int(entries[position]) if position < len(entries) else None
            for entries in (self._numbers("flag_masks"), self._numbers("flag_values"))
        )
        if mask is None and value is None:
            raise MisfitError(
                f"{self.array.path} gives no mask or value for {meaning!r}: use bit()"
            )
        return mask, value


def decoded(file: GranuleFile, array: Array, stored: NDArray) -> NDArray[np.float64]:
    """Values that were read from an array which no job describes, with NaN for missing ones."""
    decoder = Decoder(file, array, _AS_DECLARED)
    return decoder.decode(decoder.native(stored))


class StoredValues(NamedTuple):
    """Values as the granule holds them, for the expressions that need more than float64."""

    decoder: Decoder
    stored: NDArray

    @property
    def single_precision(self) -> bool:
        return self.stored.dtype == np.float32 and not self.decoder.is_packed

    @property
    def is_integer(self) -> bool:
        """Whether the variable is of whole numbers. They may still have been read as floats."""
        return self.decoder.array.dtype.kind in "iub" and not self.decoder.is_packed

    def _pattern(self, number: int) -> np.uint64:
        """Cut to the stored width, so that a negative number does not set the higher bits."""
        dtype = self.decoder.array.dtype
        return np.uint64(number % 256 ** (dtype.itemsize if dtype.kind in "iu" else 8))

    def bits(self) -> NDArray[np.uint64]:
        return as_bits(self.decoder.whole(self.stored)) & self._pattern(-1)

    def is_one_of(self, name: str, texts: Sequence[str]) -> NDArray[np.bool_] | None:
        decoder = self.decoder
        found = decoder.is_one_of(self.stored, texts)
        words = [text for text in texts if spelled_number(text) is None]
        if found is not None or not words:
            return found
        if np.isnan(decoder.decode(self.stored)).all():  # a table's empty column has no type
            return np.full(self.stored.shape, "" in texts)
        if words[0] in decoder.meanings:
            advice = f"Write `flag({name}, {words[0]!r})`"
        elif words[0]:
            advice = (
                f"Compare it with one, as in `{name} == {np.nanmax(decoder.decode(self.stored)):g}`"
            )
        else:
            advice = f"Write `isnan({name})`"
        raise MisfitError(f"{decoder.array.path} holds numbers, so is never {words[0]!r}. {advice}")

    def flag(self, meaning: str) -> NDArray[np.bool_]:
        mask, value = self.decoder.flag_test(meaning)
        if not mask:
            return self.bits() == self._pattern(value or 0)
        masked = self.bits() & self._pattern(mask)
        return masked != 0 if value is None else masked == self._pattern(value)
