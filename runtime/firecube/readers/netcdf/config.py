"""The plugin's options."""

from dataclasses import dataclass

from firecube.ingestor.api import PluginConfig
from firecube.readers.netcdf.dates import check_format, name_expressions

ATTRIBUTE, FILENAME = "attr:", "filename:"


@dataclass
class NetcdfConfig(PluginConfig):
    time_from: str | None = None
    """VARIABLE, attr:NAME or filename:PATTERN. By default the time is found by the CF conventions."""
    time_format: str | None = None
    """How the variable or attribute of time_from spells its dates, as for strftime."""
    variables: list[str] | None = None
    """Read only these, with their coordinates, bounds and grid mappings."""
    drop_variables: list[str] | None = None
    """Leave these out of every file that has them."""
    source_group: str | None = None
    """The group to read in each file."""
    zip_members: str | None = None
    """A pattern for the files to read in each zip archive."""

    def __post_init__(self) -> None:
        if self.time_from in (ATTRIBUTE, FILENAME):
            raise ValueError("The option time_from must be VARIABLE, attr:NAME or filename:PATTERN.")
        if self.time_pattern:
            name_expressions(self.time_pattern)
        if self.time_format:
            if not (self.time_variable or self.time_attribute):
                raise ValueError("The option time_format needs time_from=VARIABLE or time_from=attr:NAME.")
            check_format(self.time_format)
        if self.variables == []:
            raise ValueError("The option variables is empty. Name some, or remove it to read them all.")
        for name in self.drop_variables or ():
            if name == self.time_variable or name in (self.variables or ()):
                raise ValueError(f"{name} is in drop_variables, but variables or time_from asks for it. Remove one.")

    @property
    def time_variable(self) -> str | None:
        return None if self.time_attribute or self.time_pattern else self.time_from

    @property
    def time_attribute(self) -> str | None:
        return self._after(ATTRIBUTE)

    @property
    def time_pattern(self) -> str | None:
        return self._after(FILENAME)

    def _after(self, prefix: str) -> str | None:
        return self.time_from.removeprefix(prefix) if self.time_from and self.time_from.startswith(prefix) else None
