"""What HDF4 products mean by their attributes, said again in CF's terms."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum, auto

from coexdbscan.granules.formats.granule_file import FOLLOWS_CF, text


class Packing(Enum):
    """How a family of products turns a stored value into a physical one."""

    CALIBRATION = auto()  # scale × (stored − offset): HDF4's own rule, and most of MODIS
    MODIS_LST = auto()  # stored × scale + offset
    TRMM = auto()  # stored / scale
    CALIPSO = auto()  # stored / scale + offset
    UNKNOWN = auto()


def packing_of(attributes: Mapping[str, object]) -> Packing:
    """Tell the family from a file's global attributes. Nothing else in a file states its rule."""
    named = {name.lower(): value for name, value in attributes.items()}
    inventory = text(named.get("coremetadata.0") or named.get("coremetadata"))
    found = re.search(r'\bSHORTNAME\b.*?VALUE\s*=\s*"([^"]*)"', inventory, re.DOTALL)
    short_name = found[1] if found else ""
    if short_name.startswith("CAL_") or "metadata/product_id" in named:
        return Packing.CALIPSO
    if re.match(r"M[OY]D[12]1", short_name):
        return Packing.MODIS_LST
    if "hdfeosversion" in named:
        return Packing.CALIBRATION
    header = text(named.get("fileheader") or named.get("archivemetadata.0"))
    return Packing.TRMM if "AlgorithmID" in header else Packing.UNKNOWN


def as_cf(stored: Mapping[str, object], packing: Packing) -> dict[str, object]:
    """A variable's attributes, such that its value is stored × scale_factor + add_offset.

    What is in doubt takes a form that the decoder refuses until the job settles it: an offset is
    named `offset`, and a scale has both of its possible values.
    """
    attrs = dict(stored)
    if isinstance(attrs.get("missing"), int | float):  # CloudSat
        attrs["missing_value"] = attrs.pop("missing")
    is_calibrated = "calibrated_nt" in attrs
    scale = attrs.get("scale_factor", attrs.get("factor", 1))
    offset = attrs.get("add_offset", attrs.get("offset", 0))
    if not (isinstance(scale, int | float) and isinstance(offset, int | float)):
        return attrs
    if not (scale and math.isfinite(scale) and math.isfinite(offset)) or (scale, offset) == (1, 0):
        return attrs
    factor, shift = _decimal(scale), _decimal(offset)
    for name in ("add_offset", "offset"):
        attrs.pop(name, None)
    attrs[FOLLOWS_CF] = True
    if "factor" in attrs:  # CloudSat: (stored − offset) / factor
        return attrs | {"scale_factor": float(1 / factor), "add_offset": float(-shift / factor)}
    if packing is Packing.CALIPSO:
        return attrs | {"scale_factor": float(1 / factor), "add_offset": offset}
    if packing is Packing.TRMM:
        return attrs | {"scale_factor": float(1 / factor), "offset": offset}
    if packing is Packing.MODIS_LST:
        return attrs | {"add_offset": offset}
    if scale >= 10 and math.log10(scale).is_integer():
        # MODIS's vegetation indices have 10000, by which they are to be divided.
        return attrs | {"scale_factor": [scale, float(1 / factor)], "offset": offset}
    if is_calibrated or packing is Packing.CALIBRATION:
        return attrs | {"add_offset": float(-factor * shift)}
    return attrs | {"offset": offset}


def _decimal(number: float) -> Decimal:
    """The short decimal that was meant, where a float32 has been widened."""
    short = f"{number:.6g}"
    return Decimal(short if math.isclose(float(short), number, rel_tol=6e-8) else repr(number))


def dimension_maps(structure: str) -> dict[str, tuple[str, int, int]]:
    """By data dimension, the coarser one of the positions, and the offset and step between them.

    `structure` is HDF-EOS's StructMetadata. Names end in `:swath`, as they do in the arrays.
    """
    entry = r'GeoDimension="(.*)"\s+DataDimension="(.*)"\s+Offset=(\d+)\s+Increment=(\d+)'
    maps = {}
    for part in structure.split('SwathName="')[1:]:
        swath = part.partition('"')[0]
        for coarse, fine, offset, step in re.findall(entry, part):
            if int(step):
                maps[f"{fine}:{swath}"] = f"{coarse}:{swath}", int(offset), int(step)
    return maps
