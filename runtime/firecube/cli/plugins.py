"""`firecube plugins`."""

import csv
import importlib
import importlib.util
import io
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import click

from firecube import __version__
from firecube.errors import ConfigurationError, describe
from firecube.plugin.base import BaseIngestor
from firecube.plugin.description import describe_plugin, describe_tiers, distribution_of
from firecube.plugin.options import unknown_option
from firecube.plugin.registry import ENTRY_POINT_GROUP, discover_ingestors, find_ingestor
from firecube.scaffold.project import TEMPLATES, Project

_COMMAND_GROUP = "firecube.plugin_cli"

_format_option = click.option("-f", "--format", "style", type=click.Choice(["table", "json", "csv"]), default="table")


class _WithPluginCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *sorted(entry_points(group=_COMMAND_GROUP).names - self.commands.keys())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or _plugin_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Imports no plugin, so a broken one cannot take the help down."""
        own = {name: command.get_short_help_str(80) for name, command in self.commands.items()}
        with formatter.section("Commands"):
            formatter.write_dl([(name, own.get(name, "A plugin's own commands.")) for name in self.list_commands(ctx)])


def _plugin_command(name: str) -> click.Command | None:
    try:
        for entry_point in entry_points(group=_COMMAND_GROUP, name=name):
            return _checked_command(entry_point.load())
        for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
            package = importlib.import_module(entry_point.module.partition(".")[0])
            if hasattr(package, "__path__") and importlib.util.find_spec(module := f"{package.__name__}.plugin_cli"):
                return _checked_command(importlib.import_module(module).cli)
    except Exception as error:
        raise ConfigurationError(f"The commands of the plugin {name} failed to load: {describe(error)}") from error
    return None


def _checked_command(command: object) -> click.Command:
    if not isinstance(command, click.Command):
        raise TypeError(f"{command!r} is not a click command")
    return command


@click.group(cls=_WithPluginCommands)
def plugins() -> None:
    """List, describe, install and create plugins."""


@plugins.command("list")
@_format_option
def list_plugins(style: str) -> None:
    """Show the names of the installed plugins."""
    names = sorted(discover_ingestors())
    if style == "csv":
        _print_csv([["name"], *([name] for name in names)])
    else:
        click.echo(json.dumps(names, indent=2) if style == "json" else "\n".join(names))


@plugins.command("describe")
@click.argument("name")
@_format_option
def describe_command(name: str, style: str) -> None:
    """Show where a plugin comes from, and its options."""
    cls = find_ingestor(name)
    about = describe_plugin(cls)
    if style == "json":
        click.echo(json.dumps(about, indent=2, default=str))
    elif style == "csv":
        rows = ([tier, key, *each.values()] for tier, keys in about["tiers"].items() for key, each in keys.items())
        _print_csv([["tier", "option", "type", "required", "default", "help"], *rows])
    else:
        version = f"{about['version']} ({about['distribution']})" if about["version"] else "unknown"
        facts = {"Name": name, "Version": version, "Module": about["module"], "Product": about["product_name"]}
        _print_facts(facts | {"About": about["description"]})
        click.echo()
        print_options(cls)


@plugins.command()
@click.argument("path", metavar="NAME.TIER.KEY")
def explain(path: str) -> None:
    """Show one option, as in netcdf.engine.on_late. The tier may be left out."""
    name, *parts = path.split(".")
    if len(parts) not in (1, 2):
        raise click.UsageError("Name a plugin and an option, as in netcdf.engine.on_late.")
    tiers = describe_tiers(find_ingestor(name))
    homes = {key: tier for tier, options in tiers.items() for key in options}
    if (key := parts[-1]) not in homes:
        raise ConfigurationError(unknown_option(key, homes))
    field = f"{name}.{homes[key]}.{key}"
    if parts[0].lower() not in (key.lower(), homes[key]):
        raise ConfigurationError(f"{key} is not in the tier {parts[0]}. Did you mean {field}?")
    option = tiers[homes[key]][key]
    default = None if option["required"] else _as_typed(option["default"])
    facts = {"Field": field, "Type": option["type"], "Required": option["required"], "Default": default}
    _print_facts(facts | {"Help": option["help"]})


def print_options(cls: type[BaseIngestor]) -> None:
    width = min(shutil.get_terminal_size().columns, 120)
    for tier, options in describe_tiers(cls).items():
        click.secho(f"[{tier.upper()}]", bold=True)
        for key, option in options.items():
            default = "required" if option["required"] else f"default: {_as_typed(option['default'])}"
            click.echo(f"  {click.style(key, bold=True)} [{option['type']}] ({default})")
            if option["help"]:
                click.echo(textwrap.indent(textwrap.fill(option["help"], max(width - 6, 20)), " " * 6))
        click.echo()
    click.echo("Set one with --option KEY=VALUE, or under spec.options in an IngestRun.")


def _as_typed(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, list | dict) or value == "" else str(value)


def _print_facts(facts: Mapping[str, object]) -> None:
    for label, value in facts.items():
        if value is not None:
            click.echo(f"{label + ':':<10}{value}")


def _print_csv(rows: Iterable[list[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    click.echo(text.getvalue(), nl=False)


@plugins.command()
@click.argument("packages", nargs=-1, required=True)
@click.option("-e", "--editable", is_flag=True, help="Link to the folder, so that edits take effect at once.")
def install(packages: tuple[str, ...], editable: bool) -> None:
    """Install plugins beside this Firecube, by name, path or git URL."""
    named = [f"--editable={package}" for package in packages] if editable else ["--", *packages]
    with tempfile.TemporaryDirectory() as folder:
        # Without it, a plugin that wants another version would get the firecube on PyPI in place of this one.
        constraint = Path(folder, "constraint.txt")
        constraint.write_text(f"firecube=={__version__}\n")
        _pip("install", ["--constraint", str(constraint), *named], uv=["--no-sources-package=firecube"], pip=[])


@plugins.command()
@click.argument("name")
@click.option("--dist", help="The distribution to remove, if it cannot be told from the plugin's name.")
def uninstall(name: str, dist: str | None) -> None:
    """Remove the distribution that brings a plugin."""
    if dist is None:
        found = distribution_of(name) or distribution_of(name, find_ingestor(name).__module__)
        if found is None:
            raise ConfigurationError(f"No distribution declares the plugin {name}. Name one with --dist.")
        dist = found.name
    if dist.strip().lower() == "firecube":
        raise ConfigurationError(f"Removing {name} that way would remove Firecube itself.")
    _pip("uninstall", ["--", dist], uv=[], pip=["--yes"])


def _pip(action: str, arguments: list[str], *, uv: list[str], pip: list[str]) -> None:
    if program := shutil.which("uv"):
        command = [program, "pip", action, "--python", sys.executable, *uv]
    elif importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", action, *pip]
    else:
        raise ConfigurationError(f"Neither uv nor pip is there to {action} with. Install uv, then try again.")
    if subprocess.run([*command, *arguments]).returncode:
        raise click.ClickException(f"Could not {action} it; the cause is above.")


@plugins.command()
@click.argument("name")
@click.option("--template", type=click.Choice(list(TEMPLATES)), help="What it writes. Default: zarr.")
@click.option("--write-strategy", type=click.Choice(["xarray", "zarr-python"]), help="zarr-python means direct.")
@click.option("--target-dir", type=click.Path(file_okay=False, path_type=Path), default=".", help="Parent folder.")
@click.option("--author")
@click.option("--email")
@click.option("--license", "license_name", help="An SPDX expression, such as MIT.")
@click.option("--non-interactive", is_flag=True, help="Do not ask for the template.")
def create(
    name: str,
    template: str | None,
    write_strategy: str | None,
    target_dir: Path,
    author: str | None,
    email: str | None,
    license_name: str | None,
    non_interactive: bool,
) -> None:
    """Start a plugin: a project that runs and passes its test as it is."""
    if write_strategy:
        implied = "direct" if write_strategy == "zarr-python" else "zarr"
        if template not in (None, "zarr", implied):
            raise click.UsageError(f"--write-strategy {write_strategy} does not fit --template {template}.")
        template = implied
    if template is None and not non_interactive and sys.stdin.isatty():
        for key, kind in TEMPLATES.items():
            click.echo(f"  {key:<8} {kind.summary}")
        template = click.prompt("Template", type=click.Choice(list(TEMPLATES)), default="zarr")
    project = Project(name, template or "zarr", author, email, license_name)
    folder = project.write(target_dir)
    click.echo(f"Created the plugin {project.plugin} in {folder}. Its README.md goes on from here:\n")
    click.echo(f"  cd {shlex.quote(str(folder))}\n  uv run pytest")
