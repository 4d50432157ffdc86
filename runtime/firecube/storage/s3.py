"""A prefix in an S3 bucket as a store.

s3fs supplies the session and the event loop. Requests are made one by one, because its file methods
add HEAD requests, cache listings, and copy large objects in parts, which is not atomic enough here.
"""

import functools
import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import s3fs
from botocore.exceptions import NoCredentialsError, ParamValidationError
from fsspec.asyn import sync

from firecube.errors import FirecubeError, StorageAccessError, StorageError, describe
from firecube.storage.config import StorageConfig
from firecube.storage.local import explained
from firecube.storage.store import LIGHT_THREADS, MAX_OBJECT_BYTES, Stat, Store, checked

RETRY_DELAYS = (0.2, 0.5, 1.0, 2.0, 4.0)
TIMEOUT_SECONDS = 60
_DELETE_LIMIT = 1000
_DOWNLOAD_BLOCK = 8 * 2**20


class _Taken(Exception):
    """A conditional write found the key in use."""


class _PastTheEnd(Exception):
    """A range starts where the object has ended."""


@functools.cache
def _filesystem(config: StorageConfig, _process: int) -> Any:
    filesystem = s3fs.S3FileSystem(
        anon=config.anonymous,
        endpoint_url=config.endpoint_url,
        key=config.access_key,
        secret=config.secret_key,
        token=config.session_token,
        client_kwargs={"region_name": config.region} if config.region else {},
        config_kwargs={
            "s3": {"addressing_style": "path" if config.path_style else "virtual"},
            # One layer of retries, ours, so that a dead store is reported in seconds.
            "retries": {"total_max_attempts": 1},
            "read_timeout": TIMEOUT_SECONDS,
            "max_pool_connections": LIGHT_THREADS,
            "request_checksum_calculation": "when_required",
        },
        skip_instance_cache=True,
    )
    filesystem.retries = 1
    filesystem.connect()
    return filesystem


class S3Store(Store):
    def __init__(self, root: str, config: StorageConfig, threads: int) -> None:
        self.root = root
        self.threads = threads
        self._config = config
        self._bucket, _, self._prefix = root.removeprefix("s3://").partition("/")

    @property
    def _fs(self) -> Any:
        return _filesystem(self._config, os.getpid())

    def _key(self, key: str) -> str:
        return "/".join(part for part in (self._prefix, key and checked(key)) if part)

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._fs.call_s3(method, Bucket=self._bucket, **arguments)

    def _retried[R](self, action: str, key: str, request: Callable[[], R]) -> R:
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                return request()
            except FirecubeError:
                raise
            except Exception as error:
                where = f"Cannot {action} s3://{self._bucket}/{self._key(key)}"
                if self._config.endpoint_url:
                    where += f" at {self._config.endpoint_url}"
                _raise_if_final(where, error)
                if (delay := next(delays, None)) is None:
                    raise StorageError(
                        f"{where}: {describe(error)}. Check the endpoint, then run the same command again."
                    ) from error
            time.sleep(delay)

    def _get(self, key: str, consume: Callable[[Callable[..., bytes]], None], **arguments: str) -> Stat:
        response = self._call("get_object", Key=self._key(key), **arguments)
        body = response["Body"]
        try:
            consume(functools.partial(sync, self._fs.loop, body.read))
        finally:
            self._fs.loop.call_soon_threadsafe(body.close)
        return _stat(response["ContentLength"], response)

    def read(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        end = "" if length is None else start + length - 1
        arguments = {"Range": f"bytes={start}-{end}"} if start or length is not None else {}
        data = [b""]
        with suppress(_PastTheEnd):
            self._retried("read", key, lambda: self._get(key, lambda read: data.append(read()), **arguments))
        return data[-1]

    def download(self, key: str, path: Path) -> Stat:
        def save(read: Callable[..., bytes]) -> None:
            with path.open("wb", buffering=0) as file:
                while block := read(_DOWNLOAD_BLOCK):
                    with explained("write", str(path)):
                        while block:
                            block = block[file.write(block) :]

        return self._retried("read", key, lambda: self._get(key, save))

    def stat(self, key: str) -> Stat | None:
        if not self._key(key):
            return None
        with suppress(FileNotFoundError):
            response = self._retried("read", key, lambda: self._call("head_object", Key=self._key(key)))
            return _stat(response["ContentLength"], response)
        return None

    def _pages(self, prefix: str, **arguments: str) -> Iterator[Any]:
        folder = self._key(prefix)
        arguments["Prefix"] = folder and f"{folder}/"
        while True:
            page = self._retried("list", prefix, lambda: self._call("list_objects_v2", **arguments))
            yield page
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def walk(self, prefix: str) -> Iterator[tuple[str, Stat]]:
        start = len(self._prefix) + 1 if self._prefix else 0
        for page in self._pages(prefix):
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):
                    yield entry["Key"][start:], _stat(entry["Size"], entry)

    def children(self, prefix: str) -> list[str]:
        names = set()
        for page in self._pages(prefix, Delimiter="/"):
            names |= {entry["Key"].rpartition("/")[2] for entry in page.get("Contents", ())}
            names |= {entry["Prefix"][:-1].rpartition("/")[2] for entry in page.get("CommonPrefixes", ())}
        return sorted(names - {""})

    def put(self, key: str, data: bytes | Path, **conditions: str) -> None:
        def send() -> None:
            with ExitStack() as stack:
                body = stack.enter_context(data.open("rb")) if isinstance(data, Path) else data
                self._call("put_object", Key=self._key(key), Body=body, **conditions)

        if (data.stat().st_size if isinstance(data, Path) else len(data)) > MAX_OBJECT_BYTES:
            raise StorageAccessError(f"{key} is larger than 5 GiB. Use smaller batches, chunks or shards.")
        self._retried("write", key, send)

    def replace(self, key: str, data: bytes | Path) -> None:
        self.put(key, data)

    def create(self, key: str, data: bytes) -> bool:
        try:
            self.put(key, data, IfNoneMatch="*")
        except _Taken:
            # When a reply is lost, the retry meets our own object.
            return self.read_if_present(key) == data
        return True

    def check_create(self, probe_key: str) -> None:
        if all(self.create(probe_key, uuid.uuid4().hex.encode()) for _ in range(2)):
            raise StorageAccessError(
                f"The store behind {self.root} ignores conditional writes (If-None-Match), so two writers "
                "could damage the target. Upgrade it, or write to another store."
            )

    def move(self, source: str, destination: str) -> None:
        origin = {"Bucket": self._bucket, "Key": self._key(source)}
        try:
            self._retried(
                "write",
                destination,
                lambda: self._call("copy_object", Key=self._key(destination), CopySource=origin),
            )
        except FirecubeError:
            # SeaweedFS can answer InvalidArgument when another writer has just removed the source.
            if self.stat(source) is None:
                raise FileNotFoundError(source) from None
            raise

    def sync(self, keys: Iterable[str]) -> None:
        """An acknowledged write is already durable."""

    def delete(self, keys: Iterable[str]) -> None:
        def send(some: tuple[str, ...]) -> None:
            objects = [{"Key": self._key(key)} for key in some]
            response = self._call("delete_objects", Delete={"Objects": objects, "Quiet": True})
            for error in response.get("Errors", ()):
                if error.get("Code") != "NoSuchKey":
                    raise OSError(f"{error.get('Code')} for {error.get('Key')}")

        def delete_some(some: tuple[str, ...]) -> None:
            self._retried("delete", some[0], lambda: send(some))

        list(self.map(delete_some, itertools.batched(keys, _DELETE_LIMIT)))

    def delete_folders(self, prefixes: Iterable[str]) -> None:
        folders = set(map(checked, prefixes))
        # One listing of the parent costs less than one for each of its thousands of folders.
        for parent in {folder.rpartition("/")[0] for folder in folders}:
            depth = parent.count("/") + 2 if parent else 1
            self.delete([key for key, _ in self.walk(parent) if "/".join(key.split("/")[:depth]) in folders])


def _stat(size: int, fields: Any) -> Stat:
    tag = fields["ETag"].strip('"')
    return Stat(size, f"{size}:{tag}", fields["LastModified"].timestamp())


def _raise_if_final(where: str, error: Exception) -> None:
    if isinstance(error, NoCredentialsError):
        raise StorageAccessError(
            f"{where}: no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (on a cluster, in the "
            "location's Secret), or ask for anonymous access."
        ) from error
    if isinstance(error, ParamValidationError):
        raise StorageAccessError(f"{where}: {describe(error)}") from error
    response = getattr(error.__cause__, "response", None) or {}
    code = response.get("Error", {}).get("Code")
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code == "NoSuchBucket":
        raise StorageAccessError(f"{where}: the bucket does not exist. Create it or correct the URI.") from error
    if isinstance(error, FileNotFoundError):
        raise error
    if status == 412:
        raise _Taken from error
    if status == 416:
        raise _PastTheEnd from error
    # 409 is a conditional write that raced with another; the retry tells who won.
    passing = status in (408, 409, 429) or code in ("RequestTimeout", "IncompleteBody")
    if (300 <= status < 500 or status == 501) and not passing:
        # The server's own text may repeat the access key.
        raise StorageAccessError(
            f"{where}: the store answered {code} ({status}). Check the credentials, their rights and the region."
        ) from error
