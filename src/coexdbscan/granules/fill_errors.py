"""The errors for undeclared fills, each with the lines to paste under `input`."""

from collections.abc import Mapping, Sequence

from coexdbscan.granules.cf.fills import Unwritten, looks_like_fill
from coexdbscan.granules.misfits import MisfitError, UndeclaredFillError
from coexdbscan.granules.view import View
from coexdbscan.job.hints import as_lines, as_yaml
from coexdbscan.job.input import Input, Variable

FAR_OUT = "far from its other values, like a fill that is not declared"
BY_DEFAULT = "which is its fill_value, but also Zarr's default for that"


def _declaring(spec: Variable, path: str, key: str, values: Sequence[float]) -> dict[str, object]:
    """The variable's long form, with `values` added to `fill` or to `not_fill`."""
    return spec.long_form(path, **{key: [*getattr(spec, key), *values]})


def _choice(path: str, values: Sequence[float], why: str, if_missing: str, if_data: str) -> str:
    return (
        f"{path} has {' and '.join(map(as_yaml, values))}, {why}. "
        f"If that means missing, write {if_missing}. If it is data, write {if_data}"
    )


def in_variable(inputs: Input, name: str, values: Sequence[float], why: str) -> UndeclaredFillError:
    spec = inputs.variables[name]
    missing, data = ({name: _declaring(spec, "", key, values)} for key in ("fill", "not_fill"))
    message = _choice(
        spec.name, values, why, f"{as_lines(missing)} under variables", as_lines(data)
    )
    others = {key: other.long_form("") for key, other in inputs.variables.items()}
    return UndeclaredFillError(message, {"variables": others | missing})


def in_time(parts: Sequence[View], culprit: View, values: Sequence[float]) -> UndeclaredFillError:
    def part_keys(part: View, key: str) -> dict[str, object]:
        if part is culprit:
            return _declaring(part.spec, part.array.path, key, values)
        return part.spec.long_form(part.array.path)

    missing, data = ({"time": [part_keys(p, key) for p in parts]} for key in ("fill", "not_fill"))
    message = _choice(culprit.array.path, values, FAR_OUT, as_lines(missing), as_lines(data))
    return UndeclaredFillError(message, missing)


def at_one_place(inputs: Input, lat: View, run: Unwritten) -> UndeclaredFillError:
    """A `fill` of 0 would drop the equator and the meridian, so the cure is a condition."""
    x, y = as_yaml(run.lon), as_yaml(run.lat)
    elsewhere = f"lon != {x} or lat != {y}"
    missing = {"where": f"({inputs.where}) and ({elsewhere})" if inputs.where else elsewhere}
    data = {"lat": _declaring(lat.spec, lat.array.path, "not_fill", [run.lat])}
    return UndeclaredFillError(
        f"{run.length:,} positions in a row are exactly ({x}, {y}), as in cells that were never "
        f"written. To leave them out, write {as_lines(missing)}. "
        f"If they are data, write {as_lines(data)}",
        missing,
    )


def in_positions(problem: str, found: Mapping[str, tuple[View, Sequence[float]]]) -> MisfitError:
    """`found` has the impossible stored values of lon, lat or both."""
    fix = {
        role: _declaring(view.spec, view.array.path, "fill", values)
        for role, (view, values) in found.items()
    }
    advice = f"If such values mark a missing position, write {as_lines(fix)}"
    if all(looks_like_fill(value) for _, values in found.values() for value in values):
        return UndeclaredFillError(f"{problem.partition(':')[0]}. {advice}", fix)
    return MisfitError(f"{problem} {advice}")
