import logging
import os
from contextlib import contextmanager
from unittest import mock

import pytest
from click.testing import CliRunner

from firecube.cli import execute
from firecube.cli.main import cli
from firecube.engine.session import Session
from firecube.executors.workers import ThisProcess
from firecube.plugin import registry


@contextmanager
def _no_pool(run, count, scratch):
    with Session(run, scratch=scratch) as session:
        yield ThisProcess(session)


@pytest.fixture
def command(monkeypatch):
    """The command line with no other process, where a plugin that a test defines can run."""
    monkeypatch.setattr(execute, "Pool", _no_pool)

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
