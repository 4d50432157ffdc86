"""What a cluster of one node cannot show about the Jobs."""

import pytest

from firecube.contract.step import MAX_SLICES, Step
from firecube_operator.runs import jobs, labels
from firecube_operator.runs.stages import MAX_STAGES
from operator_worlds import DEFAULTS, a_run, a_stage


@pytest.mark.parametrize(
    ("source", "target", "pinned_by", "pods"),
    [
        (["ReadWriteMany"], ["ReadWriteMany"], 0, 4),
        (["ReadWriteOnce", "ReadOnlyMany"], ["ReadWriteOnce", "ReadWriteMany"], 0, 4),
        (["ReadWriteMany"], ["ReadWriteOnce", "ReadOnlyMany"], 1, 4),
        (["ReadWriteOnce"], ["ReadWriteOnce"], 2, 4),
        (["ReadWriteOncePod"], ["ReadWriteMany"], 0, 1),
    ],
)
def test_access_modes_decide_where_and_how_many_pods_run(source, target, pinned_by, pods):
    run = a_run(source={"uri": "pvc://raw/"}, target="pvc://cubes/sst.zarr")
    job = jobs.build(run, a_stage(Step.PROCESS), {"raw": source, "cubes": target}, DEFAULTS)["spec"]
    pod = job["template"]
    affinity = pod["spec"].get("affinity", {}).get("podAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", [])
    assert (len(terms), job["parallelism"]) == (pinned_by, pods)
    for term in terms:
        assert term["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("self_writing", "asked", "pods"), [(False, None, 4), (True, None, 1), (True, 3, 3), (False, 50, 8)]
)
def test_a_plugin_that_writes_for_itself_gets_one_pod_unless_asked(self_writing, asked, pods):
    stage = a_stage(Step.PROCESS, slices=8, self_writing=self_writing)
    job = jobs.build(a_run(parallelism=asked), stage, {}, DEFAULTS)["spec"]
    assert job["parallelism"] == pods
    assert (labels.HARMLESS_WHEN_STALE in job["template"]["metadata"]["labels"]) is not self_writing


def test_the_longest_hostname_fits():
    name = jobs.name(a_run("n" * 253), a_stage(Step.ASSEMBLE, number=MAX_STAGES + 9))
    assert len(f"{name}-{MAX_SLICES - 1}") <= 63
