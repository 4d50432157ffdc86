"""A DuckDB connection that lasts for one batch."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from firecube.errors import ConfigurationError
from firecube.plugin.context import PluginContext

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SETTINGS = ("threads", "memory_limit", "max_temp_directory_size")


class DuckDbMixin:
    """Goes before or after the template among a plugin's bases."""

    PRODUCT_NAME: ClassVar[str]

    @property
    def _duckdb(self) -> threading.local:
        """Made on first use, since a plugin's `__init__` need not reach a mixin's."""
        local: threading.local = vars(self).setdefault("_duckdb_by_thread", threading.local())
        return local

    @property
    def con(self) -> "DuckDBPyConnection":
        connection: DuckDBPyConnection | None = getattr(self._duckdb, "connection", None)
        if connection is None:
            raise RuntimeError(
                "self.con exists only between batch_setup and batch_teardown, on their thread. "
                "A plugin with its own _process_batch calls those two itself."
            )
        return connection

    def prepare_duckdb_schema(self, con: "DuckDBPyConnection", ctx: PluginContext) -> None:
        """Runs before every batch."""

    def batch_setup(self, ctx: PluginContext) -> None:
        self.setup_duckdb(ctx.temp_root, ctx.options, in_memory=not ctx.option("duckdb_persist_batches"))
        try:
            self.prepare_duckdb_schema(self.con, ctx)
            if following := getattr(super(), "batch_setup", None):
                following(ctx)
        except BaseException:  # batch_teardown follows only a setup that returned.
            self.teardown_duckdb()
            raise

    def batch_teardown(self, ctx: PluginContext) -> None:
        try:
            self.teardown_duckdb()
        finally:
            if following := getattr(super(), "batch_teardown", None):
                following(ctx)

    def setup_duckdb(
        self, workspace: str | Path | None = None, options: Mapping[str, Any] | None = None, in_memory: bool = True
    ) -> None:
        import duckdb

        self.teardown_duckdb()
        given = {key: (options or {}).get(f"duckdb_{key}") for key in _SETTINGS}
        config: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        database = ":memory:"
        if workspace:
            Path(workspace).mkdir(parents=True, exist_ok=True)
            config["temp_directory"] = str(Path(workspace, "duckdb-spill"))  # The working folder may be read-only.
            database = database if in_memory else str(self._duckdb_file(workspace))
        elif not in_memory:
            raise ConfigurationError("setup_duckdb needs a workspace for a database that is not in memory.")
        try:
            self._duckdb.connection = duckdb.connect(database, config=config)
        except (duckdb.InvalidInputException, duckdb.ParserException, duckdb.SyntaxException) as error:
            named = ", ".join(f"duckdb_{key}={value}" for key, value in given.items() if value is not None)
            raise ConfigurationError(f"DuckDB refuses {named}: {error}") from None

    def teardown_duckdb(self) -> None:
        if connection := vars(self._duckdb).pop("connection", None):
            connection.close()

    def _forget_batches(self, workspace: Path) -> None:
        """A new plan runs every batch again, so it starts from an empty database."""
        file = self._duckdb_file(workspace)
        for path in (file, file.with_name(f"{file.name}.wal")):
            path.unlink(missing_ok=True)

    def _duckdb_file(self, workspace: str | Path) -> Path:
        return Path(workspace, f"{self.PRODUCT_NAME.replace('/', '_')}.duckdb")
