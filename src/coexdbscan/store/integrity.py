"""Whether a result still holds what was written: a quick look, and a reading of every byte."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.arrays import open_array
from coexdbscan.store.catalog import TEXT, Catalog
from coexdbscan.store.format import Manifest, WindowRecord
from coexdbscan.store.groups import BORDERS, FIXED, GROUP_FILE, RUNS, TABLE, TABLE_GROUP
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import CHECKSUM, METADATA, DamagedError, read_attributes
from coexdbscan.store.migrate import has_checksums, stored_columns
from coexdbscan.text import counted

_MOST_LISTED = 1900  # in a bucket, where a request lists 1,000


def count_files(group: Location) -> int:
    """How many files of metadata and chunks a group has. This opens none of them."""
    return sum(map(_is_group_file, group.file_paths()))


def _is_group_file(path: str) -> bool:
    return bool(GROUP_FILE.fullmatch(path.rpartition("/")[2]))


def lost_windows(
    root: Location, records: Collection[WindowRecord], is_thorough: bool = True
) -> list[int]:
    """Those that have lost a file. Metadata is read only where the count is not the same.

    Unless it `is_thorough`, this finds only whole windows that a large result in a bucket lacks.
    """
    if root.is_read_only or not records:
        return []
    if not root.is_remote:
        counts = Counter({record.group: count_files(root / record.group) for record in records})
    elif is_thorough or sum(record.files for record in records) <= _MOST_LISTED:
        counts = Counter(
            path.partition("/")[0] for path in filter(_is_group_file, root.file_paths())
        )
    else:
        names = set(root.names())
        return [record.start for record in records if record.group not in names]
    doubtful = (each for each in records if not each.files or counts[each.group] != each.files)
    return [each.start for each in doubtful if any(_damage(root / each.group, read_chunks=False))]


def measured(root: Location, records: Iterable[WindowRecord]) -> list[WindowRecord]:
    """Return the records of the sound windows that lack a size, with their files and bytes."""

    def measure(record: WindowRecord) -> WindowRecord:
        group = root / record.group
        return record._replace(files=record.files or count_files(group), size=group.total_bytes())

    return root.map(measure, [each for each in records if each.inputs and not each.size])


def _damage(group: Location, read_chunks: bool) -> Iterator[DamagedError]:
    """What is missing or damaged in a window's group."""
    columns, tables = [], [TABLE]
    try:
        columns = stored_columns(group)
        if "borders" in read_attributes(group / TABLE_GROUP):
            tables.append(BORDERS)
    except DamagedError as error:
        yield error
        if not group.exists():
            return
    for name in [*FIXED, *columns, *tables]:
        try:
            array = open_array(group / name)
        except DamagedError as error:
            yield error
            continue
        for position in array.positions():
            try:
                if read_chunks:
                    array.read_chunk(position)
                elif not array.path(position).exists():
                    yield DamagedError(array.path(position))
            except DamagedError as error:
                yield error


def _check_part(group: Location) -> None:
    """Raise DamagedError unless a part of the catalogue or of the time spans is sound."""
    read_attributes(group)
    open_array(group / TEXT).read_chunk((0,))


def _dispensable_damage(root: Location, manifest: Manifest) -> Iterator[DamagedError]:
    """What is wrong with the time spans, earlier manifests and the record of runs."""
    for name in [*manifest.spans, *(state.group for state in manifest.history)]:
        try:
            _check_part(root / name)
        except DamagedError as error:
            yield error
    try:
        read_attributes(root / RUNS)
    except DamagedError as error:
        if error.cause:  # a result need not have one
            yield error


@dataclass
class Verification:
    """What reading a whole result found."""

    path: Location
    windows: int = 0
    unchecked: int = 0  # windows that were stored without checksums
    damage: list[DamagedError] = field(default_factory=list)
    remedy: str = ""

    def __str__(self) -> str:
        lines = list(dict.fromkeys(error.finding for error in self.damage))
        if self.unchecked:
            lines.append(
                f"{counted(self.unchecked, 'window')} of format 1 had no checksums to compare. "
                "--overwrite writes them anew."
            )
        sound = f"{self.path}: no damage found in {counted(self.windows, 'window')}."
        return "\n".join([*lines, self.remedy if self.damage else sound])


def verify(path: Location) -> Verification:
    """Read all metadata and every chunk of a result, and compare their checksums."""
    report = Verification(path)
    try:
        manifest = read_manifest(path)
    except DamagedError as error:
        remedy = f"Restore {METADATA} from a backup, or move the result away and run the job again."
        return replace(report, damage=[error], remedy=remedy)

    def check(record: WindowRecord) -> tuple[list[DamagedError], bool]:
        damage = list(_damage(path / record.group, read_chunks=True))
        return damage, not damage and CHECKSUM not in read_attributes(path / record.group)

    report.windows = len(manifest.windows)
    for damage, is_unchecked in ahead(path, check, manifest.records(), lambda _: 1 / 16):
        report.damage += damage
        report.unchecked += is_unchecked
    what = "the folders of the damaged windows" if path.is_remote else "the damaged files"
    report.remedy = (
        f"Delete {what}, and run the job again. It redoes each window that lacks a "
        "file, for which it needs that window's granules."
    )
    if not report.damage:
        report.remedy = (
            "No observation is lost. The next run starts a new record of runs, time spans are "
            "dropped once every granule has been read, and --forget-history drops earlier states."
        )
    report.damage += _dispensable_damage(path, manifest)
    for name in manifest.catalog:
        try:
            if has_checksums(manifest.format):
                _check_part(path / name)
            Catalog(path, replace(manifest, catalog=[name]))
        except DamagedError as error:
            report.damage.append(error)
            report.remedy = (
                f"Restore {name} from a backup. Without one, keep the observations by making this "
                "result the input of a job with another output."
            )
    return report
