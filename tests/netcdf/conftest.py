import itertools

import pytest

from firecube.errors import FirecubeError
from support import STATE, ingest, open_cube


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    return folder


@pytest.fixture
def cube_of(tmp_path):
    """Ingests into a new target each time."""
    numbers = itertools.count()

    def cube_of(folder, **options):
        target = tmp_path / f"cube{next(numbers)}.zarr"
        ingest("netcdf", folder, target, **options)
        return open_cube(target).drop_vars(STATE)

    return cube_of


@pytest.fixture
def refusal(tmp_path):
    """The message of a run that must fail and publish nothing."""
    numbers = itertools.count()

    def refusal(folder, **options):
        target = tmp_path / f"refused{next(numbers)}.zarr"
        with pytest.raises(FirecubeError) as caught:
            ingest("netcdf", folder, target, **options)
        assert not (target / "default").exists()
        return str(caught.value)

    return refusal
