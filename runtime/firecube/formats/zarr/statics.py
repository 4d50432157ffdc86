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
from firecube.formats.zarr.values import differing, differing_beyond_rounding, is_single_precision


def settle_static(frame: Frame, name: str, target: Target, staging: Staging, *, may_restore: bool) -> list[Move]:
    path, layout, stored = frame.path(name), frame.layouts[name], frame.cube.arrays.get(name)
    variants: dict[str, Staged] = {}
    for source in frame.sources:
        if source.segment.fragments.get(name):
            variants.setdefault(source.segment.digests[name], source)
    types = {layout.dtype, *(source.layout(name).dtype for source in variants.values())}
    may_be_rounded = len(types) > 1 or _is_grid(frame, name)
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
            different = (differing_beyond_rounding if may_be_rounded else differing)(values, best[0])
            _refuse_if_any(different, name, layout, (values, witness), best)
        # Of a grid and its rounding, the finer is kept, whichever came first.
        if not best or (not stored and values.dtype.kind == "f" and is_single_precision(best[0])):
            best = values, witness
    return stage_whole(path, layout, best[0], staging, write_empty=True) if best and not stored else moves


def _is_grid(frame: Frame, name: str) -> bool:
    """A grid may have been rounded to float32 and saved as float64 again."""
    variable = frame.sources[0].schema.variables.get(name) or frame.variables[name]
    is_bounds = any(other.attrs.get("bounds") == name for other in frame.variables.values())
    return variable.is_coordinate or is_bounds or str(variable.attrs.get("units")).startswith("degree")


def _refuse_if_any(
    different: Array, name: str, layout: Layout, own: tuple[Array, Witness], known: tuple[Array, Witness]
) -> None:
    if different.any():
        at = np.unravel_index(np.argmax(different), different.shape)
        place = f"[{', '.join(map(str, at))}]" if layout.chunks else ""
        shown = [show(values[at], layout.clock) for values, _ in (own, known)]
        raise own[1].differs(f"{name}{place}", shown[0], known[1], shown[1])
