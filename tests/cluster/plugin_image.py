"""Writes the build context of the one image that has every plugin the cluster tests use."""

import shutil
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
DOCKERFILE = """\
ARG FIRECUBE
FROM ${FIRECUBE}
COPY --chown=65532 . /tmp/plugins
RUN uv pip install --quiet /tmp/plugins/*/
"""


def write_context(context):
    shutil.copytree(TESTS / "plugins", context / "test-plugins", ignore=shutil.ignore_patterns("__pycache__"))
    (context / "Dockerfile").write_text(DOCKERFILE)


if __name__ == "__main__":
    write_context(Path(sys.argv[1]))
