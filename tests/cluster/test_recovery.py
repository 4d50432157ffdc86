"""What is retried, what is not, and what a run survives."""

import json

from cluster.archive import Archive
from cluster.harness import eventually
from support import write_days


def test_a_run_without_retries_survives_eviction_and_deleted_pods_jobs_and_status(namespace):
    archive = Archive(namespace, days=2)
    run = archive.start(held_at=1, retries=0)

    def held_pod(times):
        archive.await_read(run, 1, times)
        label = "batch.kubernetes.io/job-completion-index"
        pods = run.until(lambda: [p for p in run.working_pods() if p["metadata"]["labels"][label] == "1"], "a pod")
        return pods[0]["metadata"]["name"]

    def wipe_status():
        patch = json.dumps([{"op": "remove", "path": "/status"}])
        namespace.kubectl("patch", "ingestrun/run", "--subresource=status", "--type=json", "-p", patch)
        return eventually(lambda: run.status, "the status to be rebuilt")

    run.until(lambda: run.status.get("progress") == "1/2", "the first slice")
    claim = run.claim()["metadata"]["uid"]
    assert wipe_status()["progress"] == "1/2"

    pod = held_pod(1)
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    url = f"/api/v1/namespaces/{namespace.name}/pods/{pod}/eviction"
    namespace.kubectl("create", "--raw", url, "-f", "-", stdin=eviction)
    namespace.kubectl("delete", "pod", held_pod(2), "--wait=false")
    held_pod(3)
    namespace.kubectl("delete", "job", run.jobs("process")[0]["metadata"]["name"])
    held_pod(4)
    assert run.claim()["metadata"]["uid"] == claim
    archive.release()

    status = run.succeeds()
    assert (status["progress"], status["retries"], status["work"]["counts"]["batchesDone"]) == ("2/2", 0, 2)
    assert archive.reads().count(0) == 1
    archive.assert_is_ingested()

    jobs = run.jobs()
    rebuilt = wipe_status()
    assert all(rebuilt[name] == status[name] for name in ("phase", "counts", "commitId", "completionTime"))
    assert run.jobs() == jobs


def test_after_a_bad_file_is_fixed_a_new_attempt_redoes_only_its_batch(namespace):
    archive = Archive(namespace, days=3)
    (archive.raw / "day01.nc").write_bytes(b"half a download")
    run = archive.start()

    failed = run.fails()
    status = run.status
    assert (failed["reason"], status["progress"], status["counts"]["batchesFailed"]) == ("BadData", "2/3", 1)
    assert [failure["file"].rpartition("/")[2] for failure in status["failures"]] == ["day01.nc"]
    assert len(run.pods("process")) == 3, "bad data must not be retried"
    assert run.claim() is None
    assert not (archive.cube / "default").exists()

    earlier = len(archive.reads())
    write_days(archive.raw, [1])
    run.patch(attempt=2)

    status = run.succeeds()
    assert archive.reads()[earlier:] == [1]
    assert (status["attempt"], status["progress"], status["work"]["counts"]["batchesDone"]) == (2, "3/3", 1)
    assert "failures" not in status
    archive.assert_is_ingested()


def test_a_passing_fault_is_retried(namespace):
    archive = Archive(namespace, days=1)
    outage = archive.folder / "outage"
    outage.touch()
    run = archive.start(options={"x_fail_while": "/volumes/data/outage"})

    assert "not answering" in run.reaches("TransientFault")["message"]
    outage.unlink()

    assert run.succeeds()["retries"] >= 1
    archive.assert_is_ingested()


def test_running_out_of_memory_names_the_limit_which_can_then_be_raised(namespace):
    archive = Archive(namespace, days=2)
    resources = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "400Mi"}}
    run = archive.start(options={"x_allocate_mb": 500}, resources=resources, retries=0)

    failed = run.fails()
    assert failed["reason"] == "OOMKilled"
    assert "400Mi" in failed["message"]

    run.patch(attempt=2, resources={"limits": {"memory": "2Gi"}})
    run.succeeds()
    archive.assert_is_ingested()
