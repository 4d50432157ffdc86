"""A schedule as the operator sees it, and the runs that it makes."""

from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import ValidationError

from firecube.contract.schedule import ScheduleSpec, ScheduleStatus
from firecube.contract.spec import API_VERSION
from firecube_operator.objects import Json, Key
from firecube_operator.runs import labels
from firecube_operator.runs.world import read_spec
from firecube_operator.schedules.timetable import Timetable

KIND = "IngestSchedule"
READY = "Ready"
FAILED = "Failed"


@dataclass(frozen=True)
class Schedule:
    key: Key
    uid: str
    created: datetime
    generation: int
    spec: ScheduleSpec
    status: ScheduleStatus
    template: Json
    """As it was written, so that a run gets exactly that and reports any flaw in it."""
    timetable: Timetable | None
    flaw: str = ""
    """Why there is no timetable."""

    @classmethod
    def of(cls, body: Json) -> "Schedule":
        metadata, template = body["metadata"], body["spec"]["runTemplate"]
        readable = {**body["spec"], "runTemplate": {"spec": read_spec(template["spec"])[0]}}
        spec = ScheduleSpec.model_validate(readable, extra="ignore")
        try:
            status = ScheduleStatus.model_validate(body.get("status", {}), extra="ignore")
        except ValidationError:
            status = ScheduleStatus()
        try:
            timetable, flaw = Timetable(spec.schedule, spec.time_zone), ""
        except ValueError as error:
            timetable, flaw = None, str(error)
        created = datetime.fromisoformat(metadata["creationTimestamp"])
        return cls(
            Key.of(body), metadata["uid"], created, metadata["generation"], spec, status, template, timetable, flaw
        )

    @property
    def trouble(self) -> str | None:
        """The reason for which no run can be made, or for which the last one failed."""
        conditions = {condition.type: condition for condition in self.status.conditions}
        for type_, bad in ((READY, "False"), (FAILED, "True")):
            if type_ in conditions and conditions[type_].status == bad:
                return conditions[type_].reason
        return None

    def run_name(self, time: datetime) -> str:
        """The same for the same time, so that its run cannot be made twice."""
        return f"{self.key.name}-{int(time.timestamp()) // 60}"

    def time_of(self, run_name: str) -> datetime | None:
        minutes = run_name.removeprefix(f"{self.key.name}-")
        return datetime.fromtimestamp(60 * int(minutes), UTC) if minutes.isdecimal() and len(minutes) < 10 else None

    def run_for(self, time: datetime) -> Json:
        metadata = self.template.get("metadata", {})
        owner = {"apiVersion": API_VERSION, "kind": KIND, "name": self.key.name, "uid": self.uid, "controller": True}
        return {
            "apiVersion": API_VERSION,
            "kind": "IngestRun",
            "metadata": {
                "namespace": self.key.namespace,
                "name": self.run_name(time),
                "labels": metadata.get("labels", {}) | {labels.SCHEDULE: self.key.name},
                "annotations": metadata.get("annotations", {}),
                "ownerReferences": [owner],
            },
            "spec": self.template["spec"],
        }
