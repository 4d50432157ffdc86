"""Status conditions, by the conventions of Kubernetes."""

from datetime import datetime

from firecube.contract.status import Condition

MESSAGE_BYTES = 1200


def elided(text: str, size: int) -> str:
    """`size` bytes at most. Cut from the middle: a path ends in its name, and a message in the way out."""
    encoded, half = text.encode(), (size - len("…".encode())) // 2
    if len(encoded) <= size:
        return text
    return f"{encoded[:half].decode(errors='ignore')}…{encoded[-half:].decode(errors='ignore')}"


def with_condition(
    conditions: list[Condition], type_: str, holds: bool, reason: str, message: str, now: datetime
) -> list[Condition]:
    """The list with that condition set. Its transition time moves only when its truth changes."""
    new = Condition(
        type=str(type_),
        status="True" if holds else "False",
        reason=str(reason),
        message=elided(message, MESSAGE_BYTES),
        last_transition_time=now,
    )
    old = next((condition for condition in conditions if condition.type == type_), None)
    if old is None:
        return [*conditions, new]
    if old.status == new.status:
        new.last_transition_time = old.last_transition_time
    return [new if condition is old else condition for condition in conditions]
