"""A real Prometheus that finds the operator through the chart's Service and evaluates the chart's rules."""

import json
import math
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import yaml

from cluster.harness import OPERATOR_NAMESPACE, eventually, shell
from support import free_port


def rendered(*settings):
    """The chart's monitoring objects, by kind."""
    switches = "serviceMonitor.enabled=true,prometheusRule.enabled=true"
    command = ["helm", "template", "firecube", "charts/firecube", "--namespace", OPERATOR_NAMESPACE]
    command += ["--kube-version=1.34.0", "--show-only=templates/monitoring.yaml"]
    command += [f"--set={setting}" for setting in (switches, *settings)]
    return {each["kind"]: each for each in yaml.safe_load_all(shell(*command).stdout)}


class Prometheus:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def query(self, expression):
        """The labels and the value of each series."""
        form = urllib.parse.urlencode({"query": expression}).encode()
        with urllib.request.urlopen(f"{self.url}/api/v1/query", form, timeout=60) as reply:
            found = [(each["metric"], float(each["value"][1])) for each in json.load(reply)["data"]["result"]]
        return [(labels, value) for labels, value in found if not math.isnan(value)]

    def values(self, expression):
        return [value for _, value in self.query(expression)]

    def comes_to(self, expression, *expected):
        eventually(lambda: self.values(expression) == list(expected), f"{expression} to give {expected}")

    def is_scraping(self):
        try:
            return self.values("firecube_operator_leader == 1")
        except (urllib.error.URLError, ConnectionError):
            return False


def scrape_job(cluster, monitor):
    """What the Prometheus operator makes of the ServiceMonitor. Debian's build cannot ask Kubernetes itself."""
    (endpoint,) = monitor["endpoints"]
    selector = ",".join(f"{key}={value}" for key, value in monitor["selector"]["matchLabels"].items())
    (service,) = cluster.list("endpoints", OPERATOR_NAMESPACE, selector)
    (subset,) = service["subsets"]
    (port,) = [each["port"] for each in subset["ports"] if each["name"] == endpoint["port"]]

    def target(pod):
        """Through the API server, since under kind the pods' addresses cannot be reached from outside."""
        path = f"/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{pod}:{port}/proxy/metrics"
        labels = {"__metrics_path__": path, "instance": pod, "namespace": OPERATOR_NAMESPACE}
        return {"targets": [cluster.url.removeprefix("http://")], "labels": labels}

    targets = [target(address["targetRef"]["name"]) for address in subset["addresses"]]
    return {"job_name": "firecube", "honor_labels": endpoint["honorLabels"], "static_configs": targets}


@contextmanager
def running_prometheus(cluster, folder):
    objects = rendered()
    job = scrape_job(cluster, objects["ServiceMonitor"]["spec"])
    pace = {"scrape_interval": "5s", "scrape_timeout": "5s", "evaluation_interval": "2s"}
    (folder / "rules.yaml").write_text(yaml.dump(objects["PrometheusRule"]["spec"]))
    (folder / "config.yaml").write_text(
        yaml.dump({"global": pace, "rule_files": ["rules.yaml"], "scrape_configs": [job]})
    )
    port = free_port()
    command = ["prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data", "--log.level=warn"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as server:
        try:
            prometheus = Prometheus(port)
            eventually(lambda: server.poll() is not None or prometheus.is_scraping(), "the first scrape")
            assert server.poll() is None, "Prometheus has exited"
            yield prometheus
        finally:
            server.kill()
