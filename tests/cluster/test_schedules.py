"""IngestSchedules on a real clock."""

import json
from datetime import UTC, datetime, timedelta

from cluster.archive import Archive
from cluster.harness import PLUGIN_IMAGE, condition, eventually, manifest
from support import ROOT, firecube, write_days


def schedule_manifest(name="daily", run=None, **spec):
    template = {"metadata": {"labels": {"team": "sst"}}, "spec": manifest(name, **(run or {}))["spec"]}
    document = {"apiVersion": "firecube.dev/v1alpha1", "kind": "IngestSchedule", "metadata": {"name": name}}
    return {**document, "spec": {"schedule": "@daily", "runTemplate": template, **spec}}


class Schedule:
    """Daily, at a time that is half a day away."""

    def __init__(self, namespace, **spec):
        self.namespace = namespace
        self.last_time = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=12)
        namespace.apply(schedule_manifest(schedule=f"0 {self.last_time.hour} * * *", **spec))

    def get(self):
        return self.namespace.cluster.get("ingestschedules", "daily", self.namespace.name)

    @property
    def status(self):
        return self.get().get("status", {})

    def patch(self, *flags, **body):
        self.namespace.kubectl("patch", "ingestschedule/daily", "--type=merge", "-p", json.dumps(body), *flags)

    def runs(self):
        return self.namespace.cluster.list("ingestruns", self.namespace.name, "firecube.dev/schedule=daily,team=sst")

    def reaches(self, reason):
        eventually(lambda: condition(self.get(), "Ready").get("reason") == reason, f"the reason {reason}")
        return condition(self.get(), "Ready")

    def miss_a_month(self):
        """The status that an operator finds after so long a downtime."""
        self.reaches("Scheduled")
        assert self.runs() == []
        long_ago = (self.last_time - timedelta(days=30)).isoformat()
        self.patch("--subresource=status", status={"lastScheduleTime": long_ago})
        return eventually(lambda: self.status.get("lastRun"), "the end of a run")


def test_a_schedule_picks_up_a_new_file_and_the_following_run_reads_nothing(namespace):
    archive = Archive(namespace, days=1)
    gate = archive.folder / "gate"
    gate.touch()
    options = {"x_log": "/volumes/data/reads", "x_wait_at": "day01.nc", "x_gate": "/volumes/data/gate"}
    run = {"plugin": "faulty", "image": PLUGIN_IMAGE, "options": options}
    schedule = Schedule(namespace, run=run, successfulRunsHistoryLimit=1)

    first = schedule.miss_a_month()
    assert (first["name"], first["phase"]) == (f"daily-{int(schedule.last_time.timestamp()) // 60}", "Succeeded")
    assert len(schedule.runs()) == 1

    write_days(archive.raw, [1])
    schedule.patch(spec={"schedule": "* * * * *", "timeZone": "Asia/Kathmandu"})
    schedule.reaches("RunStillActive")
    second = schedule.status["active"]
    assert [run["metadata"]["name"] for run in schedule.runs()] == [first["name"], second]

    gate.unlink()
    eventually(lambda: schedule.status["lastRun"]["name"] > second, "the following run")
    schedule.patch(spec={"suspend": True})
    schedule.reaches("Suspended")
    eventually(lambda: len(schedule.runs()) == 1 and "active" not in schedule.status, "the history to be cut")
    status = schedule.status
    assert (status["lastRun"]["counts"]["itemsUnchanged"], status["lastRun"]["counts"]["bytesRead"]) == (2, 0)
    assert status["timeEnd"].startswith("2024-01-02")
    assert archive.reads() == [0, 1]
    archive.assert_is_ingested()
    assert "2 were already in the target" in firecube("status", "daily", "-n", namespace.name).stdout

    namespace.kubectl("delete", "ingestschedule/daily")
    eventually(lambda: not schedule.runs(), "its runs to go with it")


def test_a_failure_stays_in_the_status_when_its_run_is_gone(namespace):
    archive = Archive(namespace, days=1)
    (archive.raw / "day00.nc").write_bytes(b"half a download")
    schedule = Schedule(namespace, failedRunsHistoryLimit=0)

    schedule.miss_a_month()
    eventually(lambda: not schedule.runs(), "the failed run to be deleted")
    schedule.patch(spec={"timeZone": "Europe/Darmstadt"})

    assert "Europe/Darmstadt" in schedule.reaches("InvalidSchedule")["message"]
    failed = condition(schedule.get(), "Failed")
    assert (failed["status"], failed["reason"]) == ("True", "BadData")
    assert [failure["file"] for failure in schedule.status["lastRun"]["failures"]] == ["pvc://data/raw/day00.nc"]
    assert schedule.runs() == []


def test_the_manuals_example_is_accepted(namespace):
    example = (ROOT / "docs/scheduling.md").read_text().split("```yaml")[1].split("```")[0]
    assert "sst created" in namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=example).stdout


def test_the_api_server_refuses_a_schedule_that_cannot_work(namespace):
    for spec, explanation in [
        ({"schedule": "0 0 * * * *"}, "must be minute, hour"),
        ({"schedule": "TZ=UTC 0 0 * * *"}, "goes in timeZone"),
        ({"name": "a" * 53}, "52 characters"),
        ({"run": {"target": "file:///cube.zarr"}}, "would vanish"),
        ({"run": {"ttlSecondsAfterFinished": 0}}, "history limits"),
        ({"run": {"suspend": True}}, "would block"),
    ]:
        document = json.dumps(schedule_manifest(**spec))
        answer = namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=document, check=False)
        assert explanation in answer.stderr, spec
