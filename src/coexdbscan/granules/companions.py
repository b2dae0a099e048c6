"""Find each granule's companion files."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from coexdbscan.errors import JobError
from coexdbscan.granules.folders.remote import REQUESTS_AT_ONCE
from coexdbscan.granules.granule import Granule, Paired, short_digest
from coexdbscan.granules.pairing import shared_part, where_to_look, why_unpaired
from coexdbscan.granules.search import GRANULES_KEY, NoGranulesError, find_granules, is_glob
from coexdbscan.granules.suffixes import choose_files
from coexdbscan.granules.versions import superseded
from coexdbscan.job.model import Job
from coexdbscan.job.paths import is_url, without_secrets


def with_companion(job: Job, name: str, granules: list[Granule]) -> list[Granule]:
    """Give each granule its companion `name`, and leave out those that are such companions."""
    companion, key = job.input.companions[name], f"input.companions.{name}"
    patterns = [where_to_look(companion, granule.location) for granule in granules]
    found = _companion_files(job, key, list(dict.fromkeys(patterns)), companion.is_beside)
    taken = {file.location for files in found.values() for file in files}
    by_part: dict[tuple[str, str | None], list[Granule]] = defaultdict(list)
    for pattern, files in found.items():
        older = (
            superseded(job.input.versions, (f.name for f in files)) if job.input.versions else {}
        )
        for file in (file for file in files if file.name not in older):
            by_part[pattern, shared_part(companion, file.name, file.location)].append(file)
    paired = []
    for granule, pattern in zip(granules, patterns, strict=True):
        if granule.location in taken:
            continue
        part = shared_part(companion, granule.name, granule.location)
        files = by_part[pattern, part] if part is not None else []
        is_for_all = len(found[pattern]) == 1 and not companion.match and not is_glob(pattern)
        if is_for_all and without_secrets(pattern).endswith(found[pattern][0].name):
            files = found[pattern]
        if len(files) == 1:
            paired.append(_joined(granule, Paired(name, files[0])))
        else:
            problem = why_unpaired(companion, pattern, part, [file.location for file in files])
            paired.append(_joined(granule, Paired(name, None, problem)))
    if not paired:
        raise JobError(f"{key}: it matches every granule, so none is left to read. Narrow it")
    return paired


def _companion_files(
    job: Job, key: str, patterns: list[str], is_beside: bool
) -> dict[str, list[Granule]]:
    def find(pattern: str) -> list[Granule]:
        # In a granule's own folder, a file that is absent may yet arrive.
        asking = GRANULES_KEY if is_beside else key
        try:
            return choose_files(find_granules(pattern, job.input.storage_options, asking))[0]
        except NoGranulesError:
            return []

    in_threads = any(is_url(pattern) and not pattern.startswith("ftp") for pattern in patterns)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        found = pool.map(find, patterns) if in_threads else map(find, patterns)
        return dict(zip(patterns, found, strict=True))


def _joined(granule: Granule, companion: Paired) -> Granule:
    """The granule, which now changes whenever its companion does."""
    file = companion.file
    version = file and (file.name.rpartition("/")[2], file.fingerprint)
    granule = granule._replace(
        fingerprint=f"{granule.fingerprint}+{short_digest((companion.name, version))}",
        companions=(*granule.companions, companion),
    )
    if file and file.stamp:
        granule = granule._replace(stamp=f"{granule.stamp}+{file.stamp}")
    if file and file.touched and granule.touched is not None:
        granule = granule._replace(touched=max(granule.touched, file.touched))
    return granule
