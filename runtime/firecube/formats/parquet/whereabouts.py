"""What has become of a stored file. That a run does not read it does not show that it is gone."""

import functools
from collections.abc import Iterable
from enum import Enum, auto

from firecube.engine.format import PlannedRun
from firecube.engine.ledger import Ledger
from firecube.engine.records import Item

NOT_AT_HAND = "stored files which are gone from the source, have changed since, or were stored under other options"
BRING_BACK = (
    "Put back those that are gone, and read them all in this run, but only if its options suit them. One with other "
    "rows needs on_change=replace, and each must be older than settle_seconds."
)


class Where(Enum):
    HERE = auto()
    """In the run's source, and either unchanged or read."""
    OUTSIDE = auto()
    """Unchanged at its address, which the run's source or filters leave out."""
    UNREAD = auto()
    """Its address has other content, which the run has not read. It may have grown, or made way for another file."""
    UNKNOWN = auto()
    """At an address that the run cannot ask about."""
    GONE = auto()
    """Its address has nothing, or a shorter file that the run has not read."""


class Whereabouts:
    """Asking may cost a request, so it is only for the files that another resembles or that must be read again."""

    def __init__(self, run: PlannedRun, read: Iterable[Item], ledger: Ledger) -> None:
        self.in_source = functools.cache(run.discover)
        self._scope = run.scope
        self._ledger = ledger
        self._look_up = run.look_up
        self._read = {item.identity for item in read}
        self._found: dict[Item, Where] = {}

    @functools.cached_property
    def read_alike(self) -> set[str]:
        """The identities that were stored under this run's options."""
        return {row.identity for row in self._ledger.items() if row.scope == self._scope}

    def can_read_again(self, item: Item) -> bool:
        """Under other options, or after a change, it could give other values."""
        is_alike = item.identity in self._read or item.identity in self.read_alike
        return is_alike and not self.is_absent(item) and self.of(item) is Where.HERE

    def is_absent(self, item: Item) -> bool:
        return item.identity not in self.in_source()

    def of(self, item: Item) -> Where:
        if item not in self._found:
            self._found[item] = Where.HERE if item.identity in self._read else self._asked(item)
        return self._found[item]

    def _asked(self, item: Item) -> Where:
        is_absent = self.is_absent(item)
        try:
            stat = self._look_up(item.identity)
        except LookupError:
            return Where.UNKNOWN if is_absent else Where.HERE
        if stat is None:
            return Where.GONE if is_absent else Where.HERE
        if (stat.version or None) == item.version:
            return Where.OUTSIDE if is_absent else Where.HERE
        return Where.GONE if stat.size < item.size else Where.UNREAD
