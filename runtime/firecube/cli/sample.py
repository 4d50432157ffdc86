"""`firecube sample`."""

import datetime
from pathlib import Path

import click
import numpy as np
import xarray as xr

from firecube.storage.local import explained

_FIRST_DAY = datetime.date(2024, 1, 1)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--days", type=click.IntRange(1, 10_000), default=8, show_default=True, help="One file for each.")
def sample(folder: Path, days: int) -> None:
    """Write made-up sea surface temperatures to FOLDER. Files that are already there stay as they are."""
    with explained("write to", str(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        for day in range(days):
            path = folder / f"sst_{_FIRST_DAY + datetime.timedelta(day):%Y%m%d}.nc"
            if not path.exists():
                draft = path.with_name(f".{path.name}")  # hidden from a run that is listing the folder
                _day(day).to_netcdf(draft, engine="netcdf4")
                draft.rename(path)
    click.echo(f"{days} sample files are in {folder}", err=True)


def _day(day: int) -> xr.Dataset:
    hours = 24 * day + np.arange(0, 24, 6)
    lat, lon = np.arange(-87.5, 90, 5), np.arange(2.5, 360, 5)
    sun = np.cos(np.radians(lon + 15 * hours[:, None, None] - 180))
    sst = 272 + (29 + 0.5 * sun + 0.02 * day) * np.cos(np.radians(lat))[:, None] ** 2
    attrs = {"standard_name": "sea_surface_temperature", "units": "K"}
    return xr.Dataset(
        {"sst": (("time", "lat", "lon"), sst.astype(np.float32), attrs)},
        coords={
            "time": np.datetime64(_FIRST_DAY, "ns") + hours.astype("timedelta64[h]"),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
        attrs={"title": "Made-up sea surface temperature", "Conventions": "CF-1.11"},
    )
