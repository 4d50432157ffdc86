"""The rules by which a declared group may share a cube with what is stored, and with other batches."""

import json
from collections.abc import Iterable, Mapping

from firecube.errors import DamagedDataError
from firecube.formats.zarr.chunking import Chunking
from firecube.formats.zarr.clock import clock_of
from firecube.formats.zarr.direct.declared import DeclaredArray, DeclaredGroup
from firecube.formats.zarr.hierarchy import Hierarchy, join
from firecube.formats.zarr.layout import Layout, canonical
from firecube.formats.zarr.schema import STATE, Schema, Variable, Witness, merge
from firecube.formats.zarr.sources import CUBE
from firecube.formats.zarr.stored import StoredArray
from firecube.plugin.specs import FIRECUBE_STATIC_WRITTEN_ATTR


def stored_group(hierarchy: Hierarchy, group: str) -> dict[str, StoredArray]:
    """Numbers that count time are just numbers here, since the plugin writes them itself."""
    return {
        name: StoredArray(join(group, name), document, Layout.read(join(group, name), document))
        for name, document in hierarchy.arrays(group).items()
    }


def settle_arrays(
    hierarchy: Hierarchy, group: str, declarations: list[tuple[DeclaredGroup, Witness]]
) -> tuple[dict[str, DeclaredArray], dict[str, StoredArray]]:
    """The group's arrays as they will be, in the layouts that they are stored in, and the stored ones."""
    stored, (first, witness) = stored_group(hierarchy, group), declarations[0]
    where = f"The group {group or '/'} of {hierarchy.store.root}"
    if stored and hierarchy.lost_arrays(group):
        raise DamagedDataError(f"{where} has lost an array. Delete the group's folder and run again to rebuild it.")
    if STATE in stored and STATE not in first.arrays:
        raise witness.refuse(f"{where} is appended to along time, not written slot by slot. Use a new target.")

    time_dim = first.time_dim
    known = {name: _as_declared(array, first.arrays.get(name), time_dim) for name, array in stored.items()}
    arrays = dict(known or first.arrays)
    implied = [each.arrays[time_dim] for each, _ in declarations if _implies_time(each)]
    if time_dim not in first.arrays or _implies_time(first):
        # Which batches give times depends on the files, so that is no difference. Microseconds reach further.
        coordinate = known.get(time_dim) or max(implied, key=lambda each: each.layout.dtype == "M8[us]", default=None)
        arrays |= {time_dim: coordinate} if coordinate else {}
        known.pop(time_dim, None)
    _check_alike(time_dim, known if stored else None, declarations)
    return arrays, stored


def _implies_time(group: DeclaredGroup) -> bool:
    return group.time_dim in group.arrays and group.arrays[group.time_dim].implied


def _as_declared(stored: StoredArray, declared: DeclaredArray | None, time_dim: str) -> DeclaredArray:
    shape, attrs = tuple(stored.document["shape"]), stored.document.get("attributes", {})
    timed = declared.timed if declared else stored.dims[:1] == (time_dim,)
    timed = timed and bool(shape) and FIRECUBE_STATIC_WRITTEN_ATTR not in attrs
    return DeclaredArray(
        shape=(0, *shape[1:]) if timed else shape,
        timed=timed,
        layout=stored.layout,
        dims=tuple(map(str, stored.dims)) or None,
        attrs=attrs,
        least_slots=shape[0] if timed else 0,
    )


def _check_alike(
    time_dim: str, stored: Mapping[str, DeclaredArray] | None, declarations: Iterable[tuple[DeclaredGroup, Witness]]
) -> None:
    known = None if stored is None else (stored, CUBE)
    for group, witness in declarations:
        own = {name: array for name, array in group.arrays.items() if not array.implied}
        if known is None:
            known = own, witness
            continue
        others, source = known
        schema = Schema(time_dim=time_dim, variables=_variables(own, time_dim), chunking=Chunking(), complete=True)
        merge(_variables(others, time_dim), source, [(schema, witness)])
        for name in own.keys() & others.keys():
            for (what, mine), theirs in zip(_traits(own[name]).items(), _traits(others[name]).values(), strict=True):
                if canonical(mine) != canonical(theirs):
                    raise witness.differs(f"The {what} of {name}", mine, source, theirs)


def _variables(arrays: Mapping[str, DeclaredArray], time_dim: str) -> dict[str, Variable]:
    return {
        name: Variable(
            dims=array.dims or tuple(f"axis {axis}" if size else time_dim for axis, size in enumerate(array.shape)),
            shape=array.shape,
            data_type=array.layout.data_type,
            attrs={key: value for key, value in array.attrs.items() if key != "_FillValue"},
        )
        for name, array in arrays.items()
    }


def _traits(array: DeclaredArray) -> dict[str, object]:
    """What may vary between appended datasets, but not between declarations."""
    layout = array.layout
    return {
        "type": json.loads(layout.data_type) if layout.dtype.kind == "O" else str(layout.dtype),
        "fill value": str(layout.fill_value),
        "calendar": (clock := clock_of(array.attrs)) and clock.calendar,
    }
