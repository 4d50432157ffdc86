"""Input that a test can hold a run on, and that remembers what was read."""

from cluster.harness import PLUGIN_IMAGE
from support import assert_cube_equals, concatenated, write_days


class Archive:
    """Files `raw/day00.nc`, `raw/day01.nc`, ... on a volume named `data`, for the `faulty` plugin."""

    def __init__(self, namespace, days, **volume):
        self.namespace = namespace
        self.folder = namespace.volume("data", **volume)
        self.raw = write_days(self.folder / "raw", range(days))
        self.cube = self.folder / "cube.zarr"
        self._gate = self.folder / "gate"
        self._log = self.folder / "reads"

    def start(self, name="run", *, held_at=None, batch_size=1, options=None, **spec):
        """With `held_at`, the batch of that day waits until `release` is called."""
        options = {"pipeline_batch_size": batch_size, **(options or {})}
        if "target" not in spec:  # otherwise the volume is read-only
            options["x_log"] = "/volumes/data/reads"
        if held_at is not None:
            self._gate.touch()
            options |= {"x_wait_at": f"day{held_at:02d}.nc", "x_gate": "/volumes/data/gate"}
        return self.namespace.start(name, "faulty", options=options, **{"image": PLUGIN_IMAGE, **spec})

    def release(self):
        self._gate.unlink()

    def reads(self):
        """The day of each file that the plugin has been given, once for each time."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [int(name[3:5]) for line in lines for name in line.split()[1:]]

    def await_read(self, run, day, times=1):
        run.until(lambda: self.reads().count(day) >= times, f"read number {times} of day {day}")

    def assert_is_ingested(self):
        assert_cube_equals(self.cube, concatenated(self.raw))
