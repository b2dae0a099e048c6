"""Keeping the resources that a configuration file asks for in step with what its workers may use.

dask-jobqueue derives a job's request from `cores` and `memory` only for some systems, and only if
the file does not spell the request out. Grid Engine's requests are always spelt out.
"""

import math
import re
from collections.abc import Callable, Mapping

_DIRECTIVES = ("resource-spec", "job-extra-directives")
_AMOUNTS = ("job-mem", "mem")  # SLURM's and LSF's settings that hold one amount of memory
_NUMBER = r"(?P<number>\d+(\.\d+)?)"
# Requests for main memory in SLURM, PBS, LSF and Grid Engine, up to the amount's unit.
_MEMORY_REQUEST = (
    r"(?P<name>(?<![\w-])(--mem(-per-cpu)?[= ]"
    r"|(p?v?mem|(m_)?mem_free|virtual_free|[hs]_(data|rss|vmem))=))" + _NUMBER
)


def fitted_requests(
    settings: Mapping[str, object], cores: int, job_bytes: int, growth: float
) -> dict[str, object]:
    """Return the settings that request resources, rewritten for a job of this size.

    Placeholders such as {mib_per_core} are filled in. `growth` is the factor by which `--memory`
    exceeds the file's `memory`. Amounts of memory that the file gives as numbers grow by it too.
    """
    placeholders = {
        "{cores}": cores,
        "{mib_per_job}": math.ceil(job_bytes / 2**20),
        "{mib_per_core}": math.ceil(job_bytes / cores / 2**20),
    }

    def grown(number: str) -> str:
        return str(math.ceil(float(number) * growth)) if growth > 1 else number

    def fit_directive(text: str) -> str:
        text = re.sub(_MEMORY_REQUEST, lambda found: found["name"] + grown(found["number"]), text)
        for placeholder, value in placeholders.items():
            text = text.replace(placeholder, str(value))
        return text

    fitted = {
        key: _map_text(fit_directive, settings[key]) for key in _DIRECTIVES if key in settings
    }
    for key in _AMOUNTS:
        if settings.get(key):
            amount = re.sub(_NUMBER, lambda found: grown(found["number"]), str(settings[key]))
            fitted[key] = int(amount) if amount.isdecimal() else amount
    return fitted


def _map_text(change: Callable[[str], str], setting: object) -> object:
    """Change a setting's text, or that of each item of a list or value of a mapping."""
    if isinstance(setting, list):
        return [_map_text(change, item) for item in setting]
    if isinstance(setting, dict):
        return {key: _map_text(change, value) for key, value in setting.items()}
    return change(setting) if isinstance(setting, str) else setting
