"""What a local run tells of itself, for `--metrics-file`."""

import time
from collections import defaultdict

from firecube.contract.step import Step, StepReport


class Attempt:
    def __init__(self) -> None:
        self.report: StepReport | None = None
        self.is_dry = False
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self._step: Step | None = None
        self._since = 0.0

    def enter(self, step: Step | None) -> None:
        """The time from now on is that step's."""
        now = time.perf_counter()
        if self._step:
            self.stage_seconds[self._step.value] += now - self._since
        self._step, self._since = step, now
