"""Boxes of an array's values, staged or published, and reading them back."""

from typing import NamedTuple

from firecube.engine.records import STAGING, checksum
from firecube.engine.staging import LostStagingError, Staging
from firecube.errors import DamagedDataError
from firecube.formats.zarr import codec
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.layout import Layout, Shape, region
from firecube.storage.store import Store

WHOLE_BLOCK = -1
UNRECORDED = -1
_BUNDLE_BYTES = 16 * 2**20
_SMALL_BUNDLE_BYTES = 2**20
_CACHE_BYTES = 64 * 2**20


class Fragment(NamedTuple):
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    key: str = ""
    """Empty if it holds only the fill value."""
    offset: int = WHOLE_BLOCK
    """Where a piece starts in its bundle."""
    size: int = UNRECORDED
    checksum: int = 0

    @property
    def is_published(self) -> bool:
        return bool(self.key) and not self.key.startswith(f"{STAGING}/")


class Writer:
    """Stages whole blocks as the objects they will be, and bundles other pieces into few objects."""

    def __init__(self, staging: Staging, *, write_empty: bool = False) -> None:
        self._staging = staging
        self._write_empty = write_empty
        self._bundle = bytearray()
        self._key = ""

    def block(self, values: Array, layout: Layout, origin: Shape) -> Fragment:
        if not self._write_empty and layout.is_empty(values):
            return Fragment(origin, values.shape)
        blob = self._staging.put(codec.encode(values, layout))
        return Fragment(origin, values.shape, blob.key, WHOLE_BLOCK, blob.size, blob.checksum)

    def piece(self, values: Array, layout: Layout, origin: Shape) -> Fragment:
        data = codec.pack(values, layout)
        self._key = self._key or self._staging.new_key()
        fragment = Fragment(origin, values.shape, self._key, len(self._bundle), len(data), checksum(data))
        self._bundle += data
        if len(self._bundle) >= _BUNDLE_BYTES:
            self.flush()
        return fragment

    def flush(self) -> None:
        if self._key:
            self._staging.put(bytes(self._bundle), self._key)
        self._bundle, self._key = bytearray(), ""


class Reader:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._bundles: dict[str, bytes] = {}
        self._cached = 0

    def values(self, fragment: Fragment, layout: Layout) -> tuple[Array, bytes | None]:
        """The fragment's values, and the bytes that they came from."""
        data = self._checked(fragment) if fragment.key else None
        if data is None:
            return layout.empty(fragment.shape), None
        if fragment.offset != WHOLE_BLOCK:
            return codec.unpack(data, layout, fragment.shape), data
        try:
            return codec.decode(data, layout)[region([0] * len(fragment.shape), fragment.shape)], data
        except (ValueError, RuntimeError, OSError, EOFError):
            raise self._damaged(fragment, "cannot be decoded") from None

    def _checked(self, fragment: Fragment) -> bytes | None:
        try:
            data = self._bytes(fragment)
        except FileNotFoundError:
            if fragment.size == UNRECORDED:
                return None
            raise self._damaged(fragment, "is missing") from None
        if fragment.size != UNRECORDED and (len(data), checksum(data)) != (fragment.size, fragment.checksum):
            raise self._damaged(fragment, "is not what was written")
        return data

    def _bytes(self, fragment: Fragment) -> bytes:
        key, start, end = fragment.key, fragment.offset, fragment.offset + fragment.size
        if start == WHOLE_BLOCK:
            return self.store.read(key)
        # Fifty variables of one small file then cost one request, not fifty.
        if key not in self._bundles and end <= _SMALL_BUNDLE_BYTES and self._cached < _CACHE_BYTES:
            self._bundles[key] = self.store.read(key, 0, _SMALL_BUNDLE_BYTES)
            self._cached += len(self._bundles[key])
        cached = self._bundles.get(key, b"")
        return cached[start:end] if end <= len(cached) else self.store.read(key, start, fragment.size)

    def _damaged(self, fragment: Fragment, problem: str) -> Exception:
        if not fragment.is_published:
            return LostStagingError(fragment.key)
        return DamagedDataError(
            f"The stored chunk {fragment.key} {problem}, and this run would build on it. Nothing was published. "
            "`firecube verify` names the files that restore it; ingest them with force_reingest=true."
        )
