"""Leader election through a Lease.

No replica compares the Lease's times with its own clock. A standby notes when it last saw the Lease change,
and the leader stops writing well before a standby would take over.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from firecube_operator.api import Api, ApiError
from firecube_operator.objects import LEASES, Json, Key, micro_time

log = logging.getLogger(__name__)

LEASE_SECONDS = 30
RENEW_DEADLINE_SECONDS = 22
RETRY_SECONDS = 4


class Election:
    def __init__(self, api: Api, lease: Key, identity: str) -> None:
        """`identity` is the pod's name: a restarted container knows that its predecessor is dead."""
        self._api = api
        self._key = lease
        self._identity = identity
        self._renewed_at = -math.inf
        self._seen_version = ""
        self._seen_at = 0.0

    def leads(self) -> bool:
        return time.monotonic() - self._renewed_at < RENEW_DEADLINE_SECONDS

    async def win(self) -> None:
        while not await self._try():
            await asyncio.sleep(RETRY_SECONDS)
        log.info("%s now leads", self._identity)

    async def keep(self) -> None:
        """Returns once the lead is lost."""
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            if not self.leads():
                log.error("%s could not renew its lead in time", self._identity)
                return
            await self._try()

    async def resign(self) -> None:
        """Lets a standby take over at once."""
        self._renewed_at = -math.inf
        with suppress(ApiError):
            lease = await self._api.get(LEASES, self._key)
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                await self._api.replace(LEASES, {**lease, "spec": {**lease["spec"], "holderIdentity": ""}})

    async def _try(self) -> bool:
        started = time.monotonic()
        try:
            lease = await self._api.get(LEASES, self._key)
            if lease is None:
                # If the Lease was deleted under a leader, that leader gets the time to put it back.
                if self._seen_version and not self.leads() and started - self._seen_at < LEASE_SECONDS:
                    return False
                await self._api.create(LEASES, self._held({"metadata": self._key._asdict(), "spec": {}}))
            elif self._is_available(lease):
                await self._api.replace(LEASES, self._held(lease))
            else:
                self._renewed_at = -math.inf
                return False
        except ApiError as error:
            log.warning("Lease %s: %s", self._key, error)
            return False
        self._renewed_at = started
        return True

    def _is_available(self, lease: Json) -> bool:
        now = time.monotonic()
        if lease["metadata"]["resourceVersion"] != self._seen_version:
            self._seen_version, self._seen_at = lease["metadata"]["resourceVersion"], now
        holder = lease["spec"].get("holderIdentity")
        return not holder or holder == self._identity or now - self._seen_at > LEASE_SECONDS

    def _held(self, lease: Json) -> Json:
        now = micro_time(datetime.now(UTC))
        spec = {**lease["spec"], "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if spec.get("holderIdentity") != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        return {**lease, "spec": spec}
