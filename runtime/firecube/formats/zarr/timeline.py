"""Where each new time step goes. Pure arithmetic on times."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firecube.formats.zarr.assembly import Run
from firecube.formats.zarr.clock import Array
from firecube.plugin.options import EngineConfig

DROPPED = -1


@dataclass
class Timeline:
    times: Array
    """The cube's times after the commit."""
    new_to: Array
    """The place in `times` of each new step, or DROPPED."""
    stored_to: Array
    """The same for each stored step."""
    twins: tuple[Array, Array]
    """New steps that are dropped only if they equal these other new steps."""
    repeats: tuple[Array, Array]
    """New steps that are dropped only if they equal these stored steps."""
    late: Array
    """New steps that go before the last stored one."""


def place(new: Array, positions: Array, stored: Array, present: Array, options: EngineConfig) -> Timeline:
    """`positions` is each new step's discovery order. A stored step that is not `present` is a free slot."""
    order = np.lexsort((positions, new))
    ordered = new[order]
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    winners = order[np.roll(is_first, -1) if options.on_duplicate == "last" else is_first]
    losers = ~is_first if options.on_duplicate == "refuse" else np.zeros_like(is_first)
    twins = order[losers], winners[np.cumsum(is_first) - 1][losers]

    slots = np.searchsorted(stored, new[winners])
    known = slots < len(stored)
    known[known] = stored[slots[known]] == new[winners][known]
    kept = known.copy()
    kept[known] = present[slots[known]] & (not options.force_reingest)
    compared = kept & (not options.resume_existing)

    times = np.insert(stored, slots[~known], new[winners][~known])
    new_to = np.full(len(new), DROPPED)
    new_to[winners[~kept]] = np.searchsorted(times, new[winners[~kept]])
    stored_to = np.arange(len(stored)) + np.searchsorted(slots[~known], np.arange(len(stored)), side="right")
    stored_to[slots[known & ~kept]] = DROPPED
    late = winners[~known & (slots < len(stored))]
    return Timeline(times, new_to, stored_to, twins, (winners[compared], slots[compared]), late)


def runs(sources: Array, targets: Array) -> list[Run]:
    """Pairs of rows as runs in which both count up by one."""
    if not len(sources):
        return []
    starts = np.flatnonzero(np.concatenate([[True], (np.diff(sources) != 1) | (np.diff(targets) != 1)]))
    counts = np.diff(starts, append=len(sources))
    return list(zip(sources[starts].tolist(), targets[starts].tolist(), counts.tolist(), strict=True))


def runs_to(places: Array) -> list[Run]:
    rows = np.flatnonzero(places != DROPPED)
    return runs(rows, places[rows])


def cut(run: Run, length: int) -> Iterator[tuple[int, Run]]:
    """The run's share in each block of the target, by the block's first row."""
    source, target, count = run
    for start in range(target - target % length, target + count, length):
        first, end = max(start, target), min(start + length, target + count)
        yield start, (source + first - target, first, end - first)
