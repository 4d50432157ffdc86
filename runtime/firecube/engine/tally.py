"""Counting a run from its receipts, and asking the plugin for its own totals."""

import bisect
import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from firecube.contract.step import (
    BATCH_SECONDS_BUCKETS,
    MAX_PLUGIN_METRICS,
    Counts,
    Failure,
    Output,
    Step,
    StepError,
    StepReport,
    Work,
)
from firecube.engine.batches import batch_size, pipeline_batch, plain, run_state, start_plugin
from firecube.engine.items import resolve
from firecube.engine.records import Draft, FailedBatch, Item, Outcome, Plan, PlannedBatch, Receipt, batch_name
from firecube.engine.session import Session
from firecube.engine.wording import counted, listed
from firecube.errors import FirecubeError, describe
from firecube.plugin.base import overrides
from firecube.plugin.results import PipelineResult, PipelineRunState, merge_batch_metrics
from firecube.plugin.telemetry import metric_name
from firecube.queries import redacted_data

_log = logging.getLogger(__name__)


def count(receipts: Iterable[Receipt], failed: Collection[FailedBatch] = ()) -> Counts:
    counts = Counts()
    for receipt in receipts:
        counts.batches_done += 1
        counts.items_done += len(receipt.counted_items)
        counts.items_failed += len(receipt.skipped)
        counts.bytes_read += sum(item.size for item in receipt.counted_items)
        counts.bytes_written += sum(blob.size for blob in receipt.objects)
        counts.rows += receipt.rows
        counts.time_steps += receipt.time_steps
    counts.batches_failed = len(failed)
    counts.items_failed += len(failures_of(failed))
    return counts


def failures_of(failed: Iterable[FailedBatch]) -> list[Failure]:
    """Each file once, though several of its shares may have failed."""
    failures: dict[str, Failure] = {}
    for failure in (failure for batch in failed for failure in batch.failures):
        failures.setdefault(failure.file, failure)
    return list(failures.values())


def work(attempt_id: str, receipts: Iterable[Receipt], failed: Sequence[FailedBatch]) -> Work:
    """What that attempt did itself."""
    own = [each for each in receipts if each.attempt == attempt_id]
    seconds = [each.seconds for each in own] + [each.seconds for each in failed]
    buckets = [0] * (len(BATCH_SECONDS_BUCKETS) + 1)
    for duration in seconds:
        buckets[bisect.bisect_left(BATCH_SECONDS_BUCKETS, duration)] += 1
    counters = _bounded(_summed(own))
    return Work(counts=count(own, failed), batch_seconds=sum(seconds), batch_buckets=buckets, counters=counters)


def new_report(session: Session, step: Step, **known: Any) -> StepReport:
    return StepReport(step=step, product=session.run.product, self_writing=session.run.self_writing, **known)


def failure_message(failures: list[Failure]) -> str:
    more = f" ({len(failures) - 1} more failed)" if len(failures) > 1 else ""
    return f"{failures[0].file}: {failures[0].cause.rstrip('.')}{more}."


@dataclass
class Tally:
    session: Session
    plan: Plan
    receipts: dict[str, Receipt] = field(default_factory=dict)
    failed: dict[str, FailedBatch] = field(default_factory=dict)

    @property
    def skipped(self) -> list[tuple[Item, str]]:
        return [*self.plan.left_out, *(each for receipt in self.receipts.values() for each in receipt.skipped)]

    def report(self, step: Step, **known: Any) -> StepReport:
        counts = count(self.receipts.values(), self.failed.values())
        counts.items_failed += len(self.plan.left_out)
        counts.batches_total = len(self.plan.batches)
        counts.batches_kept = sum(batch.kept for batch in self.plan.batches)
        counts.items_found, counts.items_unchanged = self.plan.items_found, self.plan.items_unchanged
        return new_report(self.session, step, plan_id=self.plan.id, counts=counts, **known)

    def outcome(
        self,
        step: Step,
        time_range: tuple[str, str] | None = None,
        error: FirecubeError | None = None,
        draft: Draft | None = None,
    ) -> Outcome:
        """The report that ends an attempt."""
        run = self.session.run
        report = self.report(step, warnings=list(self.plan.warnings), work=(own := self._work()))
        for name in ("rows", "time_steps"):
            if (stored := getattr(draft, name, None)) is not None:
                dropped = getattr(report.counts, name) - stored
                setattr(report.counts, name, stored)
                setattr(own.counts, name, max(getattr(own.counts, name) - dropped, 0))
        report.failures = failures_of(self.failed.values())
        if error:
            report.error = StepError(reason=error.reason, message=describe(error))
            report.failures += error.failures
        else:
            start, end = time_range or (None, None)
            report.output = Output(uri=run.target.uri, format=run.format_name, time_start=start, time_end=end)
        skipped = self.skipped
        report.failures += [Failure(file=item.name, cause=cause) for item, cause in skipped]
        if skipped and not error:
            report.warnings.append(
                f"on_error=skip left out {counted(len(skipped), 'item')}, such as {skipped[0][0].name}."
            )
        if (partial := [each for each in self.receipts.values() if each.files_failed]) and not error:
            report.warnings.append(
                f"The plugin reported {counted(sum(each.files_failed for each in partial), 'file')} as failed, and "
                "what they hold may be missing. The next run reads their batches again: "
                f"{listed([batch_name([item.name for item in each.items]) for each in partial])}."
            )

        metrics, hook_failures = self._aggregated(report.warnings) if self.plan.batches else ({}, 0)
        counters, gauges = self.session.telemetry.take()
        for receipt in self.receipts.values():
            gauges = gauges | receipt.gauges if receipt.gauges else gauges
        counters = dict(_summed(self.receipts.values()) + Counter(counters))
        numbers = {metric_name(key): value for key, value in metrics.items() if _is_number(value)}
        report.gauges = _bounded(numbers | gauges)
        if counters or gauges:
            metrics["telemetry"] = {"counters": counters, "gauges": gauges}
        metrics["pipeline"] = self._pipeline_metrics(report.counts, metrics) | {"hook_failures": hook_failures}
        return Outcome(report=report, metrics=metrics)

    def _work(self) -> Work:
        done = work(self.session.run.attempt_id, self.receipts.values(), list(self.failed.values()))
        done.counts.items_failed += len(self.plan.left_out)
        return done

    def _pipeline_metrics(self, counts: Counts, own: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "batch_size": batch_size(self.session, self.plan),
            "batches_total": counts.batches_total,
            "batches_failed": counts.batches_failed,
            "batches_not_attempted": counts.batches_total - counts.batches_done - counts.batches_failed,
            "files_processed": own.get("files_processed", counts.items_done),
            "bytes_ingested": own.get("bytes_ingested", counts.bytes_read),
            "rows_processed": own.get("rows_processed", counts.rows),
            "duration_batch_creation_s": self.plan.seconds,
            "duration_processing_s": sum(each.seconds for each in self.receipts.values()),
            "duration_cpu_s": sum(each.cpu_seconds for each in self.receipts.values()),
        }

    def _aggregated(self, warnings: list[str]) -> tuple[dict[str, Any], int]:
        """A fault in these hooks costs the plugin's totals, never the data."""
        session, plugin = self.session, self.session.plugin
        hooked = overrides(plugin, "on_batch_success", "on_batch_failure", "_aggregate_metrics")
        if hooked and not session.run.self_writing:
            try:
                start_plugin(session, self.plan)
            except Exception as error:
                warnings.append(f"on_pipeline_start failed before the metrics were added up: {describe(error)}")
        state = self._state(hooked)
        hook_failures = 0
        for result in state.results if hooked else ():
            hook = plugin.on_batch_success if result.success else plugin.on_batch_failure
            try:
                hook(ctx=session.ctx, state=state, batch=result.batch, result=result)
            except Exception as error:
                hook_failures += 1
                _log.warning("%s failed for %s: %s", hook.__name__, result.batch.batch_id, describe(error))
        try:
            metrics = redacted_data(plain(dict(plugin._aggregate_metrics(session.ctx._runtime, state) or {})))
        except Exception as error:
            warnings.append(f"_aggregate_metrics failed, so batch metrics are just added up: {describe(error)}")
            metrics = merge_batch_metrics(session.ctx._runtime, state)
        if metrics.pop("pipeline", None) is not None:
            warnings.append("_aggregate_metrics returned the key 'pipeline', which is the engine's. Rename it.")
        return metrics, hook_failures

    def _state(self, with_objects: bool) -> PipelineRunState:
        results = [self._result(batch, with_objects) for batch in self.plan.batches]
        return run_state(
            self.session,
            self.plan,
            [result.batch for result in results],
            results=tuple(result for result in results if result.attempted),
            batches_not_attempted=tuple(result.batch for result in results if not result.attempted),
            processing_duration=time.time() - self.plan.started - self.plan.seconds,
            total_rows_processed=sum(each.rows for each in self.receipts.values()),
            cpu_time_total=sum(each.cpu_seconds for each in self.receipts.values()),
            io_time_total=sum(result.io_time_s for result in results),
        )

    def _result(self, planned: PlannedBatch, with_objects: bool) -> PipelineResult:
        receipt = self.receipts.get(planned.key)
        items = receipt.items if receipt else planned.items
        objects: list[Any] = [item.name for item in items]
        if with_objects:
            try:
                objects = resolve(self.session, items)
            except Exception as error:
                _log.warning("Hooks get names instead of items: %s", describe(error))
        batch = pipeline_batch(self.session, self.plan, planned, items, objects)
        if receipt is None:
            failed = self.failed.get(planned.key)
            cause = failure_message(failed.failures) if failed else None
            return PipelineResult(batch=batch, success=False, error=cause, attempted=failed is not None)
        batch.metadata |= receipt.metadata
        batch.groups = receipt.groups
        return PipelineResult(
            batch=batch,
            outputs=receipt.result_outputs,
            metrics=receipt.metrics,
            output_format=self.session.run.format_name,
            duration_s=receipt.seconds,
            cpu_time_s=receipt.cpu_seconds,
            io_time_s=max(receipt.seconds - receipt.cpu_seconds, 0.0),
        )


def _summed(receipts: Iterable[Receipt]) -> Counter[str]:
    total: Counter[str] = Counter()
    for receipt in receipts:
        total.update(receipt.counters)
    return total


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _bounded(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(values[name]) for name in sorted(values)[:MAX_PLUGIN_METRICS]}
