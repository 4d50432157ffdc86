"""Plan, process, commit. Each step is a function of the run and the target, and can be repeated."""
