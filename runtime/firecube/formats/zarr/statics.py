"""Variables without a time dimension: compared with each other and the cube, then written once."""

import numpy as np

from firecube.engine.format import Target
from firecube.engine.records import Move
from firecube.engine.staging import Staging
from firecube.errors import DamagedDataError
from firecube.formats.zarr.assembly import fitted
from firecube.formats.zarr.clock import Array, show
from firecube.formats.zarr.fragments import Reader
from firecube.formats.zarr.frame import Frame
from firecube.formats.zarr.layout import Layout
from firecube.formats.zarr.schema import Witness
from firecube.formats.zarr.sources import CUBE, Staged
from firecube.formats.zarr.stored import stage_whole
from firecube.formats.zarr.values import differing_beyond_rounding, is_single_precision


def settle_static(frame: Frame, name: str, target: Target, staging: Staging, *, may_restore: bool) -> list[Move]:
    path, layout, stored = frame.path(name), frame.layouts[name], frame.cube.arrays.get(name)
    variants: dict[str, Staged] = {}
    for source in frame.sources:
        if source.segment.fragments.get(name):
            variants.setdefault(source.segment.digests[name], source)
    reader = Reader(target.store)

    def load(source: Staged) -> Array:
        values = reader.values(source.segment.fragments[name][0], source.layout(name))[0]
        return fitted(values, source.feed(name, []), path, layout) if layout.clock or not stored else values

    best: tuple[Array, Witness] | None = None
    moves: list[Move] = []
    if stored and variants:
        try:
            best = stored.read(target), CUBE
        except DamagedDataError:
            values = load(next(iter(variants.values()))).astype(layout.dtype)
            if not (may_restore and (restored := stored.restoring(values, target, staging))):
                raise
            best, moves = (values, CUBE), restored
    for source in variants.values():
        values, witness = load(source), source.witness()
        if best:
            _check_equal(name, layout, values, witness, *best)
        # Of a grid and its rounding, the finer is kept, whichever came first.
        if not best or (not stored and values.dtype.kind == "f" and is_single_precision(best[0])):
            best = values, witness
    return stage_whole(path, layout, best[0], staging, write_empty=True) if best and not stored else moves


def _check_equal(name: str, layout: Layout, values: Array, witness: Witness, known: Array, source: Witness) -> None:
    if (different := differing_beyond_rounding(values, known)).any():
        at = np.unravel_index(np.argmax(different), different.shape)
        place = f"[{', '.join(map(str, at))}]" if layout.chunks else ""
        raise witness.differs(f"{name}{place}", show(values[at], layout.clock), source, show(known[at], layout.clock))
