"""Cells that get no values: at labels that have other data, or in slots that a Direct plugin leaves out."""

from collections.abc import Collection, Sequence

import numpy as np

from firecube.formats.zarr.boxes import Array, Box, row_boxes, without
from firecube.formats.zarr.changes import ArrayChange
from firecube.formats.zarr.conflicts import labels_at
from firecube.formats.zarr.contributions import Contribution
from firecube.formats.zarr.contributors import CUBE, Contributor, Refusals, conflict, fewer
from firecube.formats.zarr.placement import Placement
from firecube.formats.zarr.provenance import Provenance
from firecube.formats.zarr.stored import StoredGroup


def new_cells(change: ArrayChange) -> list[Box]:
    """Those that the array did not have before."""
    return without([change.whole], [box.only(change.axes) for box in change.stored.boxes()] if change.stored else [])


def lacking_cells(change: ArrayChange, was_filled: Array, is_filled: Array) -> list[Box]:
    """Only those that this commit adds, so that a gap which was once accepted blocks no later run."""
    opened, ignored = new_cells(change), [claim.box for claim in change.won]
    if change.is_timed:
        across = change.whole.shape[1:]
        opened += row_boxes(is_filled & ~was_filled, across)
        ignored += row_boxes(~is_filled, across)
    return without([*opened, *change.emptied], ignored)


def unwritten_cells(change: ArrayChange, group: StoredGroup) -> list[Box]:
    """The cells of a slotted array that would read as 0, although the plugin has neither written nor asked for that."""
    variable, won = change.variable, [claim.box for claim in change.won]
    gains_marker = change.emptied and not change.is_auxiliary and variable.encoding.marker is None
    if not (variable.fills_with_zero or gains_marker):
        return []
    new = without(new_cells(change), won)
    if not (change.stored and (new or change.emptied)) or variable.encoding.marker is not None:
        return new
    # The array would be written anew with a missing value, which its earlier gaps must get too.
    holdings = Provenance(group).holdings(change.name)
    if not (change.emptied or all(each.origin for each in holdings)):
        return []  # Another writer's gaps cannot be told from its zeros, and would become data.
    if change.name == group.time_dim:
        return new  # An empty slot may have its time.
    return without([change.whole], [*(each.box for each in holdings), *won])


def refuse_lacking(
    changes: Sequence[ArrayChange],
    placement: Placement,
    contributions: Sequence[Contribution],
    was_filled: Array,
    changed_files: Collection[str],
    refusals: Refusals,
) -> None:
    for change in changes:
        if not change.lacking:
            continue
        owners = list(dict.fromkeys(claim.source for claim in change.claims))
        others = _with_labels(change, placement, contributions, was_filled)
        if change.emptied:
            others += [s for each in contributions for s in each.sources if s.files[0] in changed_files]
        is_added = change.stored is None and was_filled.any()
        blamed = owners if is_added else others if change.stored else fewer(owners, others)
        count = sum(box.size for box in change.lacking)
        more = f" and {count - 1:,} more" if count > 1 else ""
        others.sort(key=set(owners).__contains__)
        owner, other = (owners or [CUBE])[0].name, (others or [CUBE])[0].name
        drop = f'drop_variables=["{change.name}"]' + (" in a new target" if change.stored else "")
        dim = next(iter(change.variable.stacked))
        rounded = placement.axes[dim].rounding_advice(np.flatnonzero(_gaps(change, 0)))
        cause = (
            f"{owner} has the variable {change.name}, but there is no {change.name} for the "
            f"{labels_at(placement, change, min(change.lacking).origin)}{more}, where {other} has other data. "
            f"{rounded}Add the files that have it, or set on_missing=fill to store missing values there, which a later "
            f"file fills. To do without the variable, the built-in plugins take {drop}."
        )
        refusals.add(conflict(cause, blamed, [*owners[:1], *others[:1]]))
    refusals.raise_any()


def _gaps(change: ArrayChange, axis: int) -> Array:
    gaps = np.zeros(change.whole.shape[axis], bool)
    for box in change.lacking:
        gaps[box.origin[axis] : box.end[axis]] = True
    return gaps


def _with_labels(
    change: ArrayChange, placement: Placement, contributions: Sequence[Contribution], was_filled: Array
) -> list[Contributor]:
    """The sources that bring in a label at which the array has a gap."""
    found: dict[Contributor, None] = {}
    for axis, dim in enumerate(change.variable.stacked):
        gaps = _gaps(change, axis)
        gaps &= ~was_filled if change.is_timed and axis == 0 else placement.axes[dim].is_new
        for each in (each for each in contributions if dim in each.record.labels):
            indexes = np.flatnonzero(gaps[placement.axes[dim].indexes[each]])
            found |= dict.fromkeys(each.source_at(dim, index) for index in indexes)
        if found and change.stored:
            break
    return list(found)
