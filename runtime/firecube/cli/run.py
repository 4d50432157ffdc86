"""`firecube run`."""

import dataclasses
from pathlib import Path

import click

from firecube.cli.execute import execute, start_logging
from firecube.cli.flags import dry_run_option, metrics_file_option
from firecube.cli.manifests import read_runs
from firecube.cli.settings import load_settings
from firecube.contract.step import StepRequest
from firecube.executors.embedded import new_run_id
from firecube.executors.spec import run_from
from firecube.storage.settings import export


def _volumes(_ctx: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    volumes = {}
    for pair in pairs:
        claim, _, folder = pair.partition("=")
        if not claim or not folder:
            raise click.BadParameter(f"{pair!r} is not of the form CLAIM=DIR.")
        volumes[claim] = folder
    return volumes


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--volume",
    "volumes",
    multiple=True,
    callback=_volumes,
    metavar="CLAIM=DIR",
    help="Where pvc://CLAIM is here.",
)
@dry_run_option
@metrics_file_option
def run(file: Path, volumes: dict[str, str], dry_run: bool, metrics_file: Path | None) -> None:
    """Run the IngestRuns in FILE on this machine, one after another.

    Credentials come from the environment instead of Secrets. Pod settings do not apply.
    """
    start_logging()
    settings = load_settings()
    export(settings.storage)
    runs = [
        run_from(StepRequest(run_id=new_run_id(spec.plugin), spec=spec, volumes=volumes), settings.storage)
        for spec in read_runs(file)
    ]
    for each in runs:
        if dry_run:
            execute(dataclasses.replace(each, options=each.options | {"dry_run": True}))
        else:
            execute(each, metrics_file)
