"""The few operations that the engine needs of a disk or an object store."""
