"""Running one run from the command line: workers, signals, and what the user sees."""

import json
import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import click

from firecube import logs
from firecube.cli.attempt import Attempt
from firecube.cli.failure import CommandError, is_read_by_a_person
from firecube.contract.step import Step
from firecube.engine.records import Outcome
from firecube.engine.session import Run, Session
from firecube.errors import FirecubeError, is_disk_full
from firecube.executors import local
from firecube.executors.manifest import dry_run_manifest, manifest
from firecube.executors.workers import Pool, default_count
from firecube.storage import retry

_log = logging.getLogger(__name__)


class Stopped(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception` in plugins."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def start_logging() -> None:
    logs.configure("plain" if sys.stderr.isatty() else "json")


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    def stop(number: int, _frame: object) -> None:
        for each in previous:  # A second signal ends the process at once, which is just as safe.
            # A terminal that closes sends two hangups: the shell's and the kernel's.
            signal.signal(each, signal.SIG_IGN if each == signal.SIGHUP else signal.SIG_DFL)
        retry.interrupt()
        raise Stopped(number)

    hangup = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)  # nohup ignores it
    handled = (signal.SIGINT, signal.SIGTERM, *hangup) if threading.current_thread() is threading.main_thread() else ()
    previous = {each: signal.signal(each, stop) for each in handled}
    try:
        yield
    except Stopped as stopped:
        with suppress(OSError):  # The terminal may be gone.
            click.echo("Stopped. Finished batches are kept; run the same command to go on.", err=True)
        sys.exit(stopped.exit_code)
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def execute(run: Run, metrics_file: Path | None = None) -> None:
    try:
        if metrics_file is None:
            return _execute(run, Attempt())
        from firecube.cli.textfile import recording

        with recording(metrics_file, run) as attempt:
            return _execute(run, attempt)
    except FirecubeError as error:
        raise CommandError.of(error, run.sources) from error


def _execute(run: Run, attempt: Attempt) -> None:
    started = time.perf_counter()
    for_people = sys.stdout.isatty()
    # Standard output is the manifest's, whatever a plugin prints.
    with stopping_on_signals(), redirect_stdout(sys.stderr), Session(run) as session:
        if session.engine.dry_run:
            attempt.is_dry = True
            result = dry_run_manifest(run, local.dry_run(session))
        else:
            count = session.engine.pipeline_workers or (1 if run.self_writing else default_count())
            outcome = _with_workers(session, count, attempt)
            attempt.report = outcome.report
            _report_trouble(run, outcome)
            result = manifest(run, outcome, count, time.perf_counter() - started)
    _show(run, result, for_people)


def _with_workers(session: Session, count: int, attempt: Attempt) -> Outcome:
    with ExitStack() as stack:
        workers = stack.enter_context(Pool(session.run, count, Path(str(session.ctx.temp_root))))
        bar: Any = nullcontext()
        if sys.stderr.isatty() and not session.engine.no_progress:
            from firecube.cli.terminal import progress_bar

            bar = progress_bar()
        show = stack.enter_context(bar)

        def progress(step: Step, done: int, total: int) -> None:
            attempt.enter(step)
            if show:
                show(step, done, total)

        return local.execute(session, workers, progress)


def _report_trouble(run: Run, outcome: Outcome) -> None:
    report = outcome.report
    for warning in report.warnings:
        _log.warning("%s", warning)
    message = report.error.message if report.error else ""
    listed_in_the_error = report.error and is_read_by_a_person()
    for failure in () if listed_in_the_error else report.failures:
        if failure.file not in message:
            _log.warning("%s %s: %s", "Failed:" if report.error else "Left out", failure.file, failure.cause)
    if report.error:
        raise CommandError(message, report.failures, run.sources)


def _show(run: Run, result: dict[str, Any], for_people: bool) -> None:
    if not for_people:
        try:
            click.echo(json.dumps(result, indent=2))
        except BrokenPipeError:
            _log.warning("The run has succeeded, but nothing reads its standard output.")
            raise
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise CommandError("The run has succeeded, but the disk of its standard output is full.") from None
        return
    from firecube.cli import terminal

    click.echo(terminal.dry_run_summary(result) if result.get("dry_run") else terminal.summary(run, result))
