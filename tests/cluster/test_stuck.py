"""The status says why a run cannot start, and the run goes on once that is mended."""

from cluster.harness import IMAGE
from support import assert_cube_equals, concatenated, write_days


def test_each_obstacle_is_named_in_turn_until_none_is_left(cluster, namespace):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "no-pods"}}
    namespace.apply({**quota, "spec": {"hard": {"pods": 0}}})
    namespace.kubectl("wait", "resourcequota/no-pods", "--for=jsonpath={.status.hard.pods}=0", "--timeout=300s")
    bucket = cluster.bucket()
    source = {"uri": f"s3://{bucket}/raw", "endpoint": cluster.s3_endpoint, "secretRef": {"name": "reader"}}
    run = namespace.start(
        source=source,
        image="localhost/no-such-image:1",
        imagePullPolicy="IfNotPresent",
        pod={"nodeSelector": {"disk": "none"}},
    )

    def is_stuck(reason, culprit):
        progressing = run.reaches(reason)
        return progressing["status"] == "False" and culprit in progressing["message"]

    assert is_stuck("VolumeNotFound", "PersistentVolumeClaim data")
    folder = namespace.volume("data")
    for file in write_days(folder / "raw", [0]).iterdir():
        cluster.s3.pipe_file(f"{bucket}/raw/{file.name}", file.read_bytes())

    assert is_stuck("QuotaExceeded", "no-pods")
    namespace.kubectl("delete", "resourcequota", "no-pods")

    assert run.until(lambda: "selector" in run.reaches("Unschedulable")["message"], "the node selector's mention")
    run.patch(pod={"nodeSelector": None})

    assert is_stuck("SecretNotFound", '"reader"')
    namespace.s3_location(source["uri"], "reader")

    assert is_stuck("ImagePullFailed", "no-such-image")
    folder.chmod(0o755)
    run.patch(image=IMAGE)

    failed = run.fails()
    assert failed["reason"] == "BadConfiguration"
    assert "open to user 65532" in failed["message"]
    folder.chmod(0o777)
    run.patch(attempt=2)

    run.succeeds()
    assert_cube_equals(folder / "cube.zarr", concatenated(folder / "raw"))


def test_a_pod_that_kubernetes_would_refuse_fails_the_run(namespace):
    namespace.volume("data")
    run = namespace.start(pod={"labels": {"not a label": "x"}})

    failed = run.fails()
    assert failed["reason"] == "InvalidSpec"
    assert "not a label" in failed["message"]
    assert run.claim() is None
