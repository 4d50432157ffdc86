"""What receipts and the ledger say about parts, and about the files behind their rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import Field, ValidationError

from firecube.engine.ledger import Ledger
from firecube.engine.records import Blob, Entry, Item, Origin, RecordPart, batch_name
from firecube.errors import ManifestError
from firecube.plugin.writer import CONTROL_FOLDER


class NewPath(NamedTuple):
    """Where a file that has not been read there seems to be, since its folder moved."""

    name: str
    is_clear: bool
    """Most of the folder's files were recognised."""


class Marks(RecordPart):
    """What a file is recognised by at another time or address."""

    rows: str = ""
    """Of what the plugin made of it. Release 0.2.0 recorded none."""
    content: str = ""
    """Of its bytes, where the plugin returns one table for a batch."""
    source: str = ""
    """Of its bytes or its text alone, which stays when the options change."""
    older: list[str] = Field(default_factory=list)
    """Those that release 0.2.0 recorded, or would have."""
    new_path: NewPath | None = None
    copies: dict[str, str] = Field(default_factory=dict)
    """The files that were passed over for this one: by identity, the mark of what each held."""


class FileSet(RecordPart):
    """Files whose rows cannot be told apart: one file, or a batch for which the plugin returned one table."""

    items: list[Item] = Field(default_factory=list)
    marks: list[Marks]
    """One for each item."""
    shapes: dict[str, str]
    """By group. Records hold a reference, since most files share their shape."""
    end_rows: list[str] = Field(default_factory=list)
    """Marks of the first two rows and the last, some of which stay as the file grows or is corrected."""
    end_cells: list[str] = Field(default_factory=list)
    """The same rows' values by column, which stay as columns are added, dropped, moved or spelt otherwise."""
    period: str = ""
    """A mark of the times of the first and the last row, which stays as other values are corrected."""
    shows: list[str] = Field(default_factory=list)
    doubts: dict[str, str] = Field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [item.name for item in self.items]


class RowRange(NamedTuple):
    """Rows that follow each other in a part."""

    file_set: str | None
    """None for rows that are in the dataset again, since this part was lost."""
    start: int
    """How many of the file set's rows in the same group and partition come before them."""
    rows: int


class PartContents(RecordPart):
    """What a part holds."""

    group: str
    rows: int
    partition_by: list[str]
    geometry: list[str] = Field(default_factory=list)
    row_group_size: int | None = None
    columns: str = ""
    """Its schema. Records hold a reference. Release 0.2.0 recorded none."""
    ranges: list[RowRange] = Field(default_factory=list)
    marks: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """Only from release 0.2.0: marks, with the places of the first and last file that each stands for."""


class StagedPart(RecordPart):
    key: str
    blob: Blob
    extent: PartContents


class StagedTables(RecordPart):
    """A receipt's only part. Its references are places in the receipt's schemas and in `file_sets`."""

    parts: list[StagedPart]
    file_sets: list[tuple[list[int], FileSet]]
    """Each with the places of its items in the receipt."""


class PublishedPart(NamedTuple):
    key: str
    extent: PartContents
    files: list[str]


def is_of_part(origin: Origin) -> bool:
    """The other origins hold what parts refer to."""
    return not origin.output.startswith(f"{CONTROL_FOLDER}/")


def parsed[Model: RecordPart](model: type[Model], origin: Origin) -> Model:
    try:
        return model.model_validate_json(origin.extent)
    except ValidationError:
        raise damaged_record(origin.output) from None


def damaged_record(subject: str) -> ManifestError:
    return ManifestError(f"The ledger's record of {subject} is damaged. {Entry.remedy}")


def published_parts(ledger: Ledger) -> Iterator[PublishedPart]:
    for origin, *_ in ledger.origins():
        if is_of_part(origin):
            yield PublishedPart(origin.output, parsed(PartContents, origin), origin.files)


def named(files: Sequence[str]) -> str:
    return batch_name(files) if files else "the plugin's table"
