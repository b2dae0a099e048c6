"""The units that all of a result's granules must have."""

from collections import Counter
from collections.abc import Container, Iterable

from coexdbscan.granules.cf.units import same_units
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.store.catalog import ranked
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.migrate import has_true_units


class Units:
    """Those of the windows that stand, or else those that most granules have.

    All windows stand but the `outdated`. `probed` counts the variables and units of granules that
    are yet to be read.
    """

    def __init__(
        self, job: Job, ledger: Ledger, outdated: Container[int], probed: Counter[tuple[str, str]]
    ) -> None:
        self._ledger, self._probed = ledger, probed
        self._usual: dict[str, tuple[str, str]] = {}  # by variable, with a granule that has them
        wanted = len(job.input.variables) + len(job.sampled)
        for record in ledger.records.values():
            if len(self._usual) >= wanted:
                break
            stands = record.windows and not any(start in outdated for start in record.windows)
            if stands and self._is_trusted(record):
                found = {name: (units, record.name) for name, units in record.units.items()}
                self._usual = found | self._usual

    @property
    def are_open(self) -> bool:
        """Whether granules yet to be read decide them."""
        return not self._usual and len(self._ledger.unread) > len(list(self._ledger.live()))

    def _is_trusted(self, record: GranuleRecord) -> bool:
        if record.name in self._ledger.read:
            return True
        return has_true_units(record) and record.name not in self._ledger.unread

    def _most_usual(self, variable: str) -> tuple[str, str]:
        probed = {units: n for (name, units), n in self._probed.items() if name == variable}
        votes = Counter[str]()
        examples: dict[str, str] = {}
        for record in map(self._ledger.records.__getitem__, ranked(self._ledger.records)):
            if variable in record.units and self._is_trusted(record):
                votes[record.units[variable]] += 1
                examples.setdefault(record.units[variable], record.name)
        for units in sorted(probed):  # those that were probed and read count once
            votes[units] = max(votes[units], probed[units])
        [(units, _)] = votes.most_common(1)
        return units, examples.get(units, "most granules")

    def clashes(self, members: Iterable[GranuleRecord]) -> dict[str, str]:
        """What is wrong with each of these granules whose units are unusual."""
        found = {}
        for record in filter(self._is_trusted, members):
            for variable, units in record.units.items():
                if variable not in self._usual:
                    self._usual[variable] = self._most_usual(variable)
                usual, example = self._usual[variable]
                if not same_units(units, usual):
                    clash = f"{variable} has units {units!r}, but {usual!r} in {example}"
                    if record.name not in self._ledger.present:
                        clash += ". It has left the input: restore a sound copy, or --forget it"
                    found[record.name] = f"{record.name}: {clash}"
        return found
