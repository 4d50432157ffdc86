"""Zarr v3 cubes.

In memory, an array's time axis always comes first; only `Layout` and `codec` know the stored order.
A block is what one stored object holds: a chunk, or a shard where there are shards.
"""
