"""Cubes whose plugin names the slot of every write.

A cell is the unit that is staged and merged: one block if blocks hold one slot, else one tile of blocks.
"""

from firecube.formats.zarr.direct.regions import slots_by_origin

__all__ = ["slots_by_origin"]
