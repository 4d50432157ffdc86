"""One Lease for each target that is being written, granted in order of creation.

A claim is never renewed and never expires, so no outage of the operator frees a target that pods still write.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from firecube_operator.api import Api
from firecube_operator.objects import LEASES, Json, Key, digest, micro_time
from firecube_operator.runs import labels
from firecube_operator.runs.targets import Target
from firecube_operator.runs.world import Run


@dataclass(frozen=True)
class Claim:
    target: Target
    holder: Key
    holder_uid: str
    lease: Key
    lease_uid: str

    @classmethod
    def of(cls, lease: Json) -> "Claim":
        metadata = lease["metadata"]
        annotations = metadata.get("annotations", {})
        namespace, _, name = annotations.get(labels.HOLDER_ANNOTATION, "").partition("/")
        path = annotations.get(labels.PATH_ANNOTATION, "")
        return cls(
            target=Target(metadata["labels"][labels.STORE], tuple(filter(None, path.split("/")))),
            holder=Key(namespace, name),
            holder_uid=lease["spec"].get("holderIdentity", ""),
            lease=Key.of(lease),
            lease_uid=metadata["uid"],
        )


def refusal(run: Run, claims: Iterable[Claim], runs: Iterable[Run]) -> str | None:
    """Why the run cannot have its target now. It is told nothing about runs in other namespaces."""
    for claim in claims:
        if claim.holder_uid != run.uid and claim.target.overlaps(run.target):
            return _busy(run, claim.holder, "holds it")
    rivals = [
        other
        for other in runs
        if other.uid != run.uid and (other.wants_target or other.is_claimed) and other.target.overlaps(run.target)
    ]
    first = min([run, *rivals], key=_turn)
    return None if first is run else _busy(run, first.key, "comes first")


def _turn(run: Run) -> tuple[bool, datetime, Key]:
    """A run whose Lease was deleted under it goes first, since its pods are writing."""
    return not run.is_claimed, run.created, run.key


def _busy(run: Run, other: Key, relation: str) -> str:
    if other.namespace != run.key.namespace:
        return "The target is busy."
    return f"The target is busy: IngestRun {other.name} {relation}."


class Claims:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        # Nested paths have different Leases, so only granting one at a time keeps them apart.
        self._granting = asyncio.Lock()

    async def list(self, store: str | None = None) -> list[Claim]:
        selector = f"{labels.STORE}={store}" if store else labels.STORE
        return [Claim.of(lease) async for lease in self._api.list(LEASES, self._namespace, labels=selector)]

    async def held_by(self, run: Run) -> Claim | None:
        lease = await self._api.get(LEASES, self._lease_key(run.target))
        return Claim.of(lease) if lease and lease["spec"].get("holderIdentity") == run.uid else None

    async def acquire(self, run: Run, runs: Iterable[Run], now: datetime) -> Claim | str:
        """The claim, or why it is refused."""
        async with self._granting:
            if reason := refusal(run, await self.list(run.target.store), runs):
                return reason
            lease = {
                "metadata": {
                    **self._lease_key(run.target)._asdict(),
                    "labels": {labels.STORE: run.target.store},
                    "annotations": {
                        labels.HOLDER_ANNOTATION: str(run.key),
                        labels.TARGET_ANNOTATION: run.spec.target.uri,
                        labels.PATH_ANNOTATION: "/".join(run.target.path),
                    },
                },
                "spec": {"holderIdentity": run.uid, "acquireTime": micro_time(now)},
            }
            return Claim.of(await self._api.create(LEASES, lease))

    async def release(self, claim: Claim) -> None:
        await self._api.delete(LEASES, claim.lease, uid=claim.lease_uid)

    def _lease_key(self, target: Target) -> Key:
        return Key(self._namespace, f"claim-{digest(target.store, *target.path, length=20)}")
