"""What the engine stores under `<target>/.firecube/`, and how it is read back."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import google_crc32c
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_serializer

from firecube.contract.step import MAX_SLICES, Failure, Reason, StepReport
from firecube.errors import ManifestError
from firecube.plugin.writer import CONTROL_FOLDER
from firecube.queries import redacted_data
from firecube.storage.store import Store, is_key

FORMAT_VERSION = 2
SEVERAL_FILES = "the batch of"

STAGING = f"{CONTROL_FOLDER}/staging"
RECEIPTS = f"{CONTROL_FOLDER}/receipts"
PLANS = f"{CONTROL_FOLDER}/plans"
LEDGER = f"{CONTROL_FOLDER}/ledger"
JOURNAL = f"{CONTROL_FOLDER}/journal"


def checksum(data: bytes) -> int:
    return int(google_crc32c.value(data))


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def is_utf8(name: str) -> bool:
    """A record can hold no other name."""
    return name.isascii() or name.encode(errors="replace").decode() == name


def _below(*folders: str) -> AfterValidator:
    prefixes = tuple(f"{folder}/" for folder in folders)

    def check(key: str) -> str:
        if not (key.startswith(prefixes) and is_key(key)):
            raise ValueError(f"the path {key!r} is not below {' or '.join(folders)}")
        return key

    return AfterValidator(check)


def _published(key: str) -> str:
    if not is_key(key) or key.partition("/")[0] == CONTROL_FOLDER:
        raise ValueError(f"the path {key!r} is not part of the product")
    return key


StagedKey = Annotated[str, _below(STAGING)]
PublishedKey = Annotated[str, AfterValidator(_published)]


class Blob(NamedTuple):
    key: StagedKey
    size: int
    checksum: int

    def to(self, destination: str) -> "Move":
        return Move(self.key, self.size, self.checksum, destination)


class Move(NamedTuple):
    source: StagedKey
    size: int
    checksum: int
    destination: PublishedKey


class Item(NamedTuple):
    identity: str
    version: str | None
    size: int

    @property
    def name(self) -> str:
        """As messages show it."""
        return name_of(self.identity)


def name_of(identity: str) -> str:
    return identity.rpartition("\n")[2].removeprefix("file://")


def batch_name(files: Sequence[str]) -> str:
    """As messages show the files that a plugin was given together."""
    return files[0] if len(files) == 1 else f"{SEVERAL_FILES} {files[0]} to {files[-1].rpartition('/')[2]}"


class Origin(NamedTuple):
    """Which files gave a part of the product."""

    output: str
    batch_id: str
    files: list[str]
    extent: str
    """Which part of the output, in its format's own words."""


class RecordPart(BaseModel):
    """A piece of a record."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")


class Record(RecordPart):
    max_bytes: ClassVar[int] = 2 * 2**30
    remedy: ClassVar[str] = "Run `firecube clean --older-than 0` on the target, then the same command again."

    version: int = FORMAT_VERSION

    def encode(self) -> bytes:
        data = self.model_dump_json().encode()
        if len(data) > self.max_bytes:
            raise ManifestError(
                f"This run's {type(self).__name__.lower()} would exceed {self.max_bytes >> 20} MiB. "
                "Use smaller batches or larger chunks, or ingest the archive in several runs."
            )
        return data

    @classmethod
    def load(cls, store: Store, key: str) -> Self | None:
        try:
            data = store.read(key, 0, cls.max_bytes + 1)
        except FileNotFoundError:
            return None
        where = f"The record {store.root}/{key}"
        if len(data) > cls.max_bytes:
            raise ManifestError(f"{where} is larger than {cls.max_bytes >> 20} MiB. {cls.remedy}")
        try:
            record = cls.model_validate_json(data)
        except ValidationError as error:
            with suppress(ValidationError):
                _refuse_newer(Record.model_validate_json(data), where)
            problem = error.errors(include_input=False)[0]
            place = ".".join(map(str, problem["loc"]))
            cause = f"{place}: {problem['msg']}" if place else problem["msg"]
            raise ManifestError(f"{where} is damaged ({cause}). {cls.remedy}") from None
        _refuse_newer(record, where)
        return record


def _refuse_newer(record: Record, where: str) -> None:
    if record.version > FORMAT_VERSION:
        raise ManifestError(
            f"{where} has format version {record.version}, and this Firecube reads up to {FORMAT_VERSION}. "
            "Upgrade Firecube."
        )


class PlannedBatch(RecordPart):
    key: str
    """Names the receipt. Equal keys mean equal items, options and plugin code."""
    index: int
    items: list[Item]
    positions: list[int]
    """Each item's place in discovery order."""
    kept: bool = False
    """An unfinished run already staged it."""
    share: int = 0
    shares: int = 1
    """A large item is the only item of this many batches, each of which reads a share of it."""


class Plan(Record):
    id: str
    head: int
    context: str
    """Digest of everything but the items that decides what a batch stages."""
    choices: str = ""
    """Digest of the code and the options that it was made with. With others, it is made again."""
    prepared: Any
    batches: list[PlannedBatch]
    slices: int
    items_found: int
    items_unchanged: int
    started: float
    seconds: float
    warnings: list[str]
    notes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """What a list, a date or a catalogue says about each item, by its identity."""
    found_receipts: bool = True
    """Whether the target had any, of this run or another."""
    probed: str = ""
    """What `Store.probe` returned."""
    left_out: list[tuple[Item, str]] = Field(default_factory=list)
    """Items that `on_error=skip` leaves out because the format refuses them, each with its cause."""

    @property
    def folder(self) -> str:
        return f"{PLANS}/{self.id}"

    def receipt_key(self, batch: PlannedBatch) -> str:
        return f"{RECEIPTS}/{self.context}-{batch.key}.json"

    def failure_key(self, batch: PlannedBatch) -> str:
        return f"{self.folder}/failures/{batch.key}.json"

    def slice(self, index: int) -> list[PlannedBatch]:
        return [batch for batch in self.batches if not batch.kept][index :: self.slices]


class Receipt(Record):
    """Proof that a batch is staged, and all that commit needs to know of it."""

    max_bytes = 256 * 2**20

    key: str
    index: int
    batch_id: str
    attempt: str
    head: int = -1
    """The commit that its plan rested on."""
    folder: StagedKey
    items: list[Item]
    """What the plugin was given."""
    share: int = 0
    shares: int = Field(default=1, ge=1, le=MAX_SLICES)
    cuts: str = ""
    """Digest of how a shared item was cut."""
    skipped: list[tuple[Item, str]] = Field(default_factory=list)
    """Items that `on_error=skip` left out, each with its cause."""
    objects: list[Blob] = Field(default_factory=list)
    outputs: list[str] = Field(default_factory=list)
    parts: list[Any] = Field(default_factory=list)
    schemas: list[str] = Field(default_factory=list)
    """Long texts that parts refer to by index. Most batches share them, so they are held only once."""
    files_failed: int = 0
    """How many of its items the plugin says it could not read, though it raised no error."""
    rows: int = 0
    time_steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    groups: list[str] = Field(default_factory=list)
    result_outputs: dict[str, str] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    metrics: dict[str, Any] = Field(default_factory=dict)
    counters: dict[str, float] = Field(default_factory=dict)
    gauges: dict[str, float] = Field(default_factory=dict)

    @field_serializer("result_outputs", "metadata", "metrics")
    def _without_secrets(self, reported: dict[str, Any]) -> Any:
        return redacted_data(reported)

    @property
    def counted_items(self) -> list[Item]:
        """A shared item counts with its first share."""
        return [] if self.share else self.items


class FailedBatch(Record):
    reason: Reason
    failures: list[Failure]
    seconds: float


class Draft(Record):
    """How the receipts become the product. `tasks` are what is left to assemble."""

    moves: list[Move] = Field(default_factory=list)
    tasks: list[Any] = Field(default_factory=list)
    task_bytes: int = 0
    metadata: list[list[Move]] = Field(default_factory=list)
    """Moved last, one list after another."""
    removals: list[PublishedKey] = Field(default_factory=list)
    """Published keys to delete after the metadata. No later commit may publish one of them again."""
    references: list[tuple[PublishedKey, PublishedKey]] = Field(default_factory=list)
    """In a snapshot, published objects that get another key without being copied."""
    snapshot: str | None = None
    """Of a repository, the one that it was drafted for."""
    created: list[str] = Field(default_factory=list)
    """Outputs that start from nothing: what the ledger says about them is void."""
    reopened: list[str] = Field(default_factory=list)
    """Outputs that lose data, so that their items must be read again."""
    origins: list[Origin] = Field(default_factory=list)
    replaced_origins: dict[str, Origin | None] = Field(default_factory=dict)
    """By `PublishedOrigin.key`. A replacement keeps its place, run and commit; None drops the origin."""
    moved_outputs: dict[str, list[str]] = Field(default_factory=dict)
    """For an output that items name, the outputs that now hold its data."""
    item_outputs: dict[str, list[str] | None] = Field(default_factory=dict)
    """By identity, the outputs of items of this run, where they are not their receipt's. None records no item."""
    forgotten_items: list[str] = Field(default_factory=list)
    """Identities of stored items that the next run must read again."""
    summaries: dict[str, str] = Field(default_factory=dict)
    """Changes to `Head.summaries`."""
    rows: int | None = None
    time_steps: int | None = None
    """What the run is reported to have stored, where that is not the sum of its receipts."""
    time_range: tuple[str, str] | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    slices: int = 0


class Assembled(Record):
    moves: list[Move]
    blamed: dict[str, str] = Field(default_factory=dict)
    """Under `on_error=skip`, the items because of which the slice gave no moves."""


class LeftOut(Record):
    """What the commits of one attempt have refused so far, so that its next plan goes without."""

    items: list[tuple[Item, str]] = Field(default_factory=list)
    batch_keys: list[str] = Field(default_factory=list)
    """The batches that were staged with those items."""


class Outcome(Record):
    report: StepReport
    metrics: dict[str, Any] = Field(default_factory=dict)


class LedgerFiles(RecordPart):
    """The files of one ledger table, oldest first, with their row counts."""

    files: list[tuple[Annotated[str, _below(LEDGER)], int]] = Field(default_factory=list)
    spans: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """Where the table starts and ends in a file that it shares with the others."""


class Head(Record):
    """The target as commit `number` left it. Stored when that commit is finished."""

    max_bytes = 2**20
    remedy = "Delete that file, and the next run writes it again."

    number: int = 0
    run_id: str = ""
    plugin: str = ""
    action: str = ""
    time: float = 0.0
    items: int = 0
    format: str | None = None
    next_batch: int = 0
    time_range: tuple[str, str] | None = None
    tables: dict[str, LedgerFiles] = Field(default_factory=dict)
    outcomes: dict[str, int] = Field(default_factory=dict)
    """For the digest of each recent attempt, the commit whose entry has its outcome."""
    sample: tuple[PublishedKey, int, int] | None = None
    """Key, size and checksum of an object of the last commit that changed data. No older copy of the target has it."""
    probed: str = ""
    """Who last passed the test of the store, and when."""
    snapshot: str | None = None
    """Of a repository, the snapshot that holds the data."""
    summaries: dict[str, str] = Field(default_factory=dict)
    """By output, a short text of its format's, by which `surviving` can tell that the output is as it was left."""


class Entry(Record):
    """A commit. Once it exists the commit will happen, whoever carries it out."""

    remedy = "Restore it from a backup, or ingest into a new target."

    nonce: str
    head: Head
    request: str = ""
    """Digest of the source and the options, by which a later run knows that it repeats this one."""
    waves: list[list[Move]]
    parent_snapshot: str | None = None
    """If the commit makes a snapshot, where the branch must be for it to follow."""
    slices: int = Field(default=0, ge=0, le=MAX_SLICES)
    """Among how many workers the first wave is shared, if any."""
    removals: list[PublishedKey] = Field(default_factory=list)
    discard_objects: list[Annotated[str, _below(RECEIPTS, LEDGER, STAGING, PLANS)]] = Field(default_factory=list)
    discard_folders: list[Annotated[str, _below(STAGING, PLANS)]] = Field(default_factory=list)
    outcome: Outcome | None = None
