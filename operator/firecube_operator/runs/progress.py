"""The figures in a run's status, worked out from its Jobs and its pods' reports."""

import math
from collections import Counter

from firecube.contract.status import RunStatus
from firecube.contract.step import MAX_FAILURES, MAX_PLUGIN_METRICS, Counts, Failure, Step, StepReport
from firecube_operator.conditions import elided
from firecube_operator.runs import diagnosis
from firecube_operator.runs.world import Stage, World

MAX_WARNINGS = 3
FILE_BYTES = 200
TEXT_BYTES = 400

_SUMMED = ("batches_done", "items_done", "bytes_read", "bytes_written", "rows", "time_steps")


def record_jobs(status: RunStatus, world: World) -> None:
    stage_seconds: Counter[str] = Counter()
    retries = 0
    for job, stage in world.current_jobs:
        pods = world.pods_of(job)
        last_tries = {pod.index: pod for pod in pods}
        retries += sum(diagnosis.was_retried(pod) and last_tries[pod.index] is not pod for pod in pods)
        if job.finished:
            stage_seconds[stage.step.value] += int((job.finished - job.created).total_seconds())
        if stage.step is Step.PROCESS and stage.number >= world.current_jobs[-1][1].number - 1:
            _record_slices(status, stage, list({pod.index: pod.report for pod in pods if pod.report}.values()))
    # Pods may be collected before the run ends.
    status.retries = max(status.retries, retries)
    if stage_seconds:
        status.stage_seconds = {step: float(seconds) for step, seconds in stage_seconds.items()}


def record_stage(status: RunStatus, stage: Stage) -> None:
    if stage.plan_id is None:
        return
    if status.plan_id != stage.plan_id:
        status.counts, status.failures = stage.counts.model_copy(), []
    _raise_to(status.counts, stage.counts)
    status.plan_id, status.product = stage.plan_id, stage.product
    status.warnings = _first_warnings(stage.warnings)
    _record_ratio(status)


def _record_slices(status: RunStatus, stage: Stage, reports: list[StepReport]) -> None:
    record_stage(status, stage)
    counts = stage.counts.model_copy()
    for name in (*_SUMMED, "batches_failed", "items_failed"):
        setattr(counts, name, getattr(counts, name) + sum(getattr(r.counts, name) for r in reports))
    counts.batches_done = min(counts.batches_done, counts.batches_total)
    _raise_to(counts, status.counts)
    status.counts = counts
    status.failures = _bounded([failure for report in reports for failure in report.failures])
    _record_ratio(status)


def record_report(status: RunStatus, report: StepReport) -> None:
    """The report that ends an attempt is the final word, unless its step failed before it could count."""
    if report.error is None or report.counts != Counts():
        status.counts = report.counts
        _record_ratio(status)
    status.failures = _bounded(report.failures) or (status.failures if report.error else [])
    status.warnings = _first_warnings([*report.warnings, *status.warnings])
    status.plan_id = report.plan_id or status.plan_id
    status.product = report.product or status.product
    # A run that has been published answers every later attempt with the same report.
    is_repeated = report.commit_id is not None and report.commit_id == status.commit_id
    status.commit_id, status.output = report.commit_id or status.commit_id, report.output
    status.gauges = _finite(report.gauges)
    if report.work and not is_repeated:
        status.work = report.work.model_copy(update={"counters": _finite(report.work.counters)})


def _raise_to(counts: Counts, floor: Counts) -> None:
    """A collected pod takes its report with it, but not the work that was counted."""
    for name in _SUMMED:
        setattr(counts, name, max(getattr(counts, name), getattr(floor, name)))


def _record_ratio(status: RunStatus) -> None:
    status.progress = f"{status.counts.batches_done}/{status.counts.batches_total}"


def _bounded(failures: list[Failure]) -> list[Failure]:
    """Each report fits a termination message, but ten failures may come from ten reports."""
    return [
        Failure(file=elided(failure.file, FILE_BYTES), cause=elided(failure.cause, TEXT_BYTES))
        for failure in failures[:MAX_FAILURES]
    ]


def _first_warnings(warnings: list[str]) -> list[str]:
    return list(dict.fromkeys(elided(warning, TEXT_BYTES) for warning in warnings))[:MAX_WARNINGS]


def _finite(metrics: dict[str, float]) -> dict[str, float]:
    """JSON has no infinity, so the API server would refuse the whole status."""
    return dict([item for item in metrics.items() if math.isfinite(item[1])][:MAX_PLUGIN_METRICS])
