"""Public helpers for plugin authors: see `api`."""
