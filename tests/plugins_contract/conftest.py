import logging
import os
from unittest import mock

import pytest
from click.testing import CliRunner

from firecube.cli.main import cli
from firecube.plugin import registry


@pytest.fixture
def command():
    """The command line in this process, for what starts no workers."""

    def call(*arguments, exit_code=0, **settings):
        root = logging.getLogger()
        level = root.level
        with mock.patch.dict(os.environ), mock.patch.object(root, "handlers", []):
            result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, **settings)
        root.setLevel(level)
        assert result.exit_code == exit_code, result.output
        return result

    return call


@pytest.fixture(autouse=True)
def _forget_plugins_of_the_test():
    installed = registry.discover_ingestors()
    with mock.patch.dict(registry._registered, installed):
        yield
