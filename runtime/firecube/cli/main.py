"""The `firecube` command. A subcommand's module is imported only when it runs, so that help is instant."""

import atexit
import gc
import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import click

from firecube import __version__
from firecube.compat import absent

_COMMANDS = {
    "ingest": ("ingest", "Turn files into a Zarr cube or a Parquet dataset."),
    "run": ("run", "Run an IngestRun manifest on this machine."),
    "inspect": ("inspect", "Show what a target holds, and where it came from."),
    "verify": ("verify", "Check a target's objects against their recorded checksums."),
    "clean": ("clean", "Remove what abandoned runs left staged."),
    "compact": ("compact", "Merge a Parquet dataset's small parts."),
    "delete": ("delete", "Empty a cube's time steps in a period."),
    "chunks": ("chunks", "List what each run wrote to a cube, or take a run's steps out."),
    "zarr": ("zarr", "Compare two cubes, or validate one."),
    "catalog": ("catalog", "Describe a target as a STAC Collection or an Intake catalogue."),
    "quicklook": ("quicklook", "Draw a picture of a target."),
    "plugins": ("plugins", "List, describe, install and create plugins."),
    "sample": ("sample", "Write small NetCDF files to try things on."),
    "step": ("step", None),
}
"""Each command's module in this package, and its line in the help."""

_CLUSTER_COMMANDS = {
    "submit": ("submit", "Start an IngestRun on Kubernetes, with the flags of ingest."),
    "list": ("listing", "List IngestRuns and IngestSchedules."),
    "status": ("status", "Show how far an IngestRun is, or watch it to its end."),
    "logs": ("logs", "Print an IngestRun's logs, failed batches first."),
    "retry": ("retry", "Resume an IngestRun that has failed."),
    "suspend": ("suspend", "Stop an IngestRun's pods, or pause an IngestSchedule."),
    "resume": ("suspend", "Let a suspended IngestRun or IngestSchedule go on."),
    "trigger": ("trigger", "Start a run of an IngestSchedule now."),
}
"""Likewise, in `firecube_operator.cli`. They need the `operator` extra."""

_NEVER_IN_A_JOB = ("ingest", "run", "plugins", "step")
"""Any other of `_COMMANDS` runs in a Job on the cluster if one of its arguments is on a volume there."""
_ON_A_VOLUME = re.compile(r"(--[-\w]+=|-\w)?pvc://", re.IGNORECASE)


def _command_in(module: ModuleType, name: str) -> click.Command:
    return next(each for each in vars(module).values() if isinstance(each, click.Command) and each.name == name)


def _local_command(name: str) -> click.Command:
    return _command_in(importlib.import_module(f"firecube.cli.{_COMMANDS[name][0]}"), name)


def _has_operator_extra() -> bool:
    return importlib.util.find_spec("kubernetes") is not None


def _cluster_module(name: str, wanted_for: str) -> ModuleType:
    if not _has_operator_extra():
        from firecube.errors import OptionError
        from firecube.extras import install_command

        raise OptionError(f"{wanted_for} needs the operator extra. Install it with: {install_command('operator')}")
    return importlib.import_module(f"firecube_operator.cli.{name}")


def _open_closed_streams() -> None:
    """Otherwise the next file to be opened gets a standard stream's number, and with it what libraries print."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="replace")  # noqa: SIM115 (it takes the lowest free number, for good)
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


class _Commands(click.Group):
    table: Mapping[str, tuple[str, str | None]] = _COMMANDS | _CLUSTER_COMMANDS

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _open_closed_streams()
        # Imports make many objects and no garbage. Searching them, as they come and at exit, takes 0.2 s.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in absent.COMMANDS:
            raise click.UsageError(f"There is no `firecube {cmd_name}` here. {absent.COMMANDS[cmd_name]}")
        if cmd_name not in self.table:
            return None
        if cmd_name not in _CLUSTER_COMMANDS:
            return _local_command(cmd_name)
        if ctx.resilient_parsing and not _has_operator_extra():  # The shell asks what to complete.
            return None
        return _command_in(_cluster_module(self.table[cmd_name][0], f"`{cmd_name}`"), cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        may_travel = name in _COMMANDS and name not in _NEVER_IN_A_JOB and not ctx.resilient_parsing
        if may_travel and any(map(_ON_A_VOLUME.match, rest)):
            return name, _cluster_module("upkeep", "A pvc:// location").in_a_job(name, _local_command(name)), rest
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in self.table.items() if line])

    def invoke(self, ctx: click.Context) -> Any:
        # Workers fill the cores, so each needs no pool of its own for linear algebra.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Arrow then turns huge pages off for the process. They cost memory, and on virtual machines time too.
        os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
        # pydantic would read the metadata of every installed package, to look for plugins of its own.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
        from firecube.errors import FirecubeError, is_disk_full

        try:
            return super().invoke(ctx)
        except FirecubeError as error:
            from firecube.cli.failure import CommandError

            raise CommandError.of(error) from error
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise click.ClickException(f"Cannot write the output: {error.strerror}.") from error


class _ClusterCommands(_Commands):
    table = _CLUSTER_COMMANDS

    def main(self, *args: Any, **kwargs: Any) -> Any:
        return super().main(*args, **{"prog_name": "kubectl firecube", **kwargs})


_SETTINGS = {"help_option_names": ["-h", "--help"]}
_version_option = click.version_option(__version__, message="Firecube %(version)s")
_config_option = click.option(
    "--config-file", type=click.Path(), help="TOML file with [storage] and [plugins.NAME] sections."
)


@click.group(cls=_Commands, context_settings=_SETTINGS)
@_version_option
@_config_option
def cli(config_file: str | None) -> None:
    """Turn archives of NetCDF, HDF5, GRIB, GeoTIFF and CSV files into Zarr cubes and Parquet datasets."""


@click.group(cls=_ClusterCommands, context_settings=_SETTINGS)
@_version_option
@_config_option
def kubectl(config_file: str | None) -> None:
    """Start and follow Firecube's IngestRuns.

    Commands such as inspect, verify and clean work too, on a target that is given as pvc://CLAIM/PATH.
    """
