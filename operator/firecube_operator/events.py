"""Kubernetes Events, for `kubectl describe`."""

import logging
from dataclasses import dataclass
from datetime import datetime

from firecube_operator.api import Api, ApiError
from firecube_operator.objects import EVENTS, Json, Key, shortened

log = logging.getLogger(__name__)

COMPONENT = "firecube-operator"


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    is_warning: bool = False


async def post(api: Api, subject: Json, event: Event, now: datetime) -> None:
    """An Event that cannot be posted is only logged: the status already says the same."""
    key = Key.of(subject)
    log.info("%s %s: %s: %r", subject["kind"], key, event.reason, event.message)
    body = {
        "metadata": {"namespace": key.namespace, "generateName": f"{shortened(key.name, 50)}-"},
        "involvedObject": {
            "apiVersion": subject["apiVersion"],
            "kind": subject["kind"],
            "uid": subject["metadata"]["uid"],
            **key._asdict(),
        },
        "type": "Warning" if event.is_warning else "Normal",
        "reason": event.reason,
        "message": event.message[:1024],
        "source": {"component": COMPONENT},
        "reportingComponent": COMPONENT,
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
        "count": 1,
    }
    try:
        await api.create(EVENTS, body)
    except ApiError as error:
        log.warning("%s %s: no Event was posted: %s", subject["kind"], key, error)
