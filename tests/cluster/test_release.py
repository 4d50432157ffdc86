"""Upgrading, limiting and uninstalling the chart."""

import json

import pytest

from cluster.archive import Archive
from cluster.harness import OPERATOR_NAMESPACE, kubectl, shell

CRD = "customresourcedefinition/ingestruns.firecube.dev"


def helm(*arguments, check=True):
    return shell("helm", "--namespace", OPERATOR_NAMESPACE, *arguments, check=check)


def install(*settings, chart="charts/firecube"):
    helm("upgrade", "--install", "firecube", chart, "--wait", "--values", "tests/cluster/values.yaml", *settings)


def test_a_misspelt_value_is_refused():
    answer = helm("template", "charts/firecube", "--set", "watchNamespace=a", check=False)
    assert answer.returncode
    assert "watchNamespace" in answer.stderr


@pytest.mark.disruptive
def test_an_upgrade_changes_the_crd_and_the_scope_and_uninstalling_keeps_the_runs(new_namespace, tmp_path):
    served, ignored = new_namespace(), new_namespace()
    newer = tmp_path / "firecube"
    shell("cp", "-rL", "charts/firecube", newer)
    definition = newer / "definitions/ingestruns.yaml"
    definition.write_text(definition.read_text().replace("name: Batches", "name: Done"))

    def columns():
        (version,) = json.loads(kubectl("get", CRD, "-o", "json").stdout)["spec"]["versions"]
        return {column["name"] for column in version["additionalPrinterColumns"]}

    try:
        install("--set", f"watchNamespaces={{{served.name}}}", chart=newer)
        assert "Done" in columns()
        assert not kubectl("get", "clusterrolebinding", "firecube-operator", "--ignore-not-found").stdout
        unseen = ignored.start(suspend=True)
        archive = Archive(served, days=1)
        run = archive.start()
        run.succeeds()
        archive.assert_is_ingested()
        assert unseen.status == {}

        helm("uninstall", "firecube")
        assert run.status["phase"] == "Succeeded"
    finally:
        install()
    assert "Batches" in columns()
    unseen.reaches("Suspended")
