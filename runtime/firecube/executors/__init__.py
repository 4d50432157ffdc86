"""Ways of running the steps: on this machine, inside a caller's process, or as one pod of a cluster run."""
