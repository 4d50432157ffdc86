"""Builds the Job for a stage. Its pods meet the `restricted` Pod Security level and get no API token."""

from pydantic import BaseModel

from firecube.contract.spec import API_VERSION, EnvVar, RunSpec
from firecube.contract.step import ExitCode, StepRequest
from firecube_operator.objects import Json, digest, shortened
from firecube_operator.runs import labels
from firecube_operator.runs.targets import volume_claim
from firecube_operator.runs.world import SIGTERM_EXIT_CODE, Run, Stage
from firecube_operator.settings import IngestorDefaults

type AccessModes = dict[str, list[str]]
"""By the name of each PersistentVolumeClaim that a run uses."""

# With the revision, the stage and an index below 10,000, a pod's hostname takes at most 63 characters.
STEM_LENGTH = 37
REQUEST_DIR = "/etc/firecube/request"
REPORT_FILE = "/dev/termination-log"
_ENGINE_FIELDS = {
    "plugin",
    "source",
    "target",
    "product_name",
    "options",
    "output_format",
    "in_memory",
    "parallelism",
    "attempt",
}


def volume_claims(spec: RunSpec) -> list[str]:
    """The target's first."""
    return list(dict.fromkeys(filter(None, map(volume_claim, (spec.target, spec.source)))))


def parallelism(spec: RunSpec, stage: Stage) -> int:
    if stage.one_at_a_time or not stage.is_indexed:
        return 1
    return min((spec.parallelism or 1) if stage.self_writing else spec.pods, stage.slices)


def name(run: Run, stage: Stage) -> str:
    """The same for the same stage, so that a Job cannot be created twice."""
    stem = shortened(run.key.name.replace(".", "-"), STEM_LENGTH)
    return f"{stem}-{run.revision}-{stage.number}-{stage.step}"


def build(run: Run, stage: Stage, access_modes: AccessModes, defaults: IngestorDefaults) -> Json:
    one_at_a_time = any("ReadWriteOncePod" in modes for modes in access_modes.values())
    stage = stage.model_copy(update={"one_at_a_time": one_at_a_time})
    spec: Json = {
        "parallelism": parallelism(run.spec, stage),
        "podFailurePolicy": {"rules": _failure_rules(stage)},
        "template": _pod(run, stage, access_modes, defaults),
    }
    if stage.is_indexed:
        spec |= {"completionMode": "Indexed", "completions": stage.slices}
        spec["backoffLimitPerIndex"] = run.spec.retries
    else:
        spec |= {"completions": 1, "backoffLimit": run.spec.retries}
    owner = {"apiVersion": API_VERSION, "kind": "IngestRun", "name": run.key.name, "uid": run.uid}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "namespace": run.key.namespace,
            "name": name(run, stage),
            "labels": _labels(run, stage),
            "annotations": {labels.STAGE_ANNOTATION: stage.model_dump_json(exclude_defaults=True)},
            "ownerReferences": [{**owner, "controller": True}],
        },
        "spec": spec,
    }


def _labels(run: Run, stage: Stage) -> dict[str, str]:
    return {
        "app.kubernetes.io/managed-by": "firecube-operator",
        labels.RUN: shortened(run.key.name, 63),
        labels.RUN_UID: run.uid,
        labels.REVISION: run.revision,
        labels.ATTEMPT: str(run.spec.attempt),
        labels.STEP: stage.step.value,
    }


def _failure_rules(stage: Stage) -> list[Json]:
    def on_exit(code: int, action: str) -> Json:
        codes = {"containerName": labels.CONTAINER, "operator": "In", "values": [int(code)]}
        return {"action": action, "onExitCodes": codes}

    return [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        on_exit(SIGTERM_EXIT_CODE, "Ignore"),
        on_exit(ExitCode.BAD_CONFIGURATION, "FailJob"),
        on_exit(ExitCode.BAD_DATA, "FailIndex" if stage.is_indexed else "FailJob"),
    ]


def _pod(run: Run, stage: Stage, access_modes: AccessModes, defaults: IngestorDefaults) -> Json:
    options = run.spec.pod
    request, volumes, mounts = _storage(run)
    node_bound = [
        labels.VOLUME_PREFIX + digest(claim)
        for claim, modes in access_modes.items()
        if _is_bound_to_one_node(modes, is_written=claim == volume_claim(run.spec.target))
    ]
    markers = [*node_bound, *([labels.HARMLESS_WHEN_STALE] if stage.self_writing is False else [])]
    fs_group = defaults.fs_group if options.fs_group is None else options.fs_group
    security = {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        "runAsUser": options.run_as_user,
        "runAsGroup": options.run_as_group,
        "supplementalGroups": options.supplemental_groups,
        "fsGroup": fs_group,
        "fsGroupChangePolicy": "OnRootMismatch",
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": options.service_account_name,
        "nodeSelector": options.node_selector,
        "tolerations": [_dump(toleration) for toleration in options.tolerations],
        "imagePullSecrets": [_dump(secret) for secret in options.image_pull_secrets],
        "affinity": _same_node_as(node_bound),
        "securityContext": _given(security),
        "containers": [_container(run.spec, stage, defaults) | {"volumeMounts": mounts}],
        "volumes": volumes,
    }
    return {
        "metadata": {
            "labels": options.labels | _labels(run, stage) | dict.fromkeys(markers, "true"),
            "annotations": options.annotations
            | {labels.REQUEST_ANNOTATION: request.model_dump_json(exclude_defaults=True)},
        },
        "spec": _given(spec),
    }


def _container(spec: RunSpec, stage: Stage, defaults: IngestorDefaults) -> Json:
    arguments = [
        "step",
        stage.step.value,
        "--request",
        f"{REQUEST_DIR}/request.json",
        "--report",
        REPORT_FILE,
    ]
    if stage.plan_id:
        arguments += ["--plan", _literal(stage.plan_id)]
    if stage.failure:
        arguments.append("--report-only")
    scratch = [EnvVar(name="HOME", value="/tmp"), EnvVar(name="TMPDIR", value="/tmp")]
    variables = {variable.name: variable for variable in (*scratch, *defaults.env, *spec.pod.env)}
    container = {
        "name": labels.CONTAINER,
        "image": stage.image,
        "imagePullPolicy": spec.image_pull_policy or (None if spec.image else defaults.image_pull_policy),
        "command": ["firecube"],
        "args": arguments,
        "workingDir": "/tmp",
        "env": [
            _dump(variable) | ({"value": _literal(variable.value)} if variable.value else {})
            for variable in variables.values()
        ],
        "resources": _dump(spec.resources or defaults.resources),
        "terminationMessagePath": REPORT_FILE,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return _given(container)


def _storage(run: Run) -> tuple[StepRequest, list[Json], list[Json]]:
    """The request, with the volumes and mounts that make its folders exist."""
    engine_spec = RunSpec(**{name: getattr(run.spec, name) for name in _ENGINE_FIELDS})
    request = StepRequest(run_id=run.uid, spec=engine_spec)
    volumes: list[Json] = []
    mounts: list[Json] = []

    def mount(name: str, path: str, source: Json, *, read_only: bool = True) -> str:
        volumes.append({"name": name, **source})
        mounts.append({"name": name, "mountPath": path, "readOnly": read_only})
        return path

    # An annotation reaches the pod as a file just as it is, and needs no right to write ConfigMaps.
    field = {"fieldPath": f"metadata.annotations['{labels.REQUEST_ANNOTATION}']"}
    mount("request", REQUEST_DIR, {"downwardAPI": {"items": [{"path": "request.json", "fieldRef": field}]}})
    mount("tmp", "/tmp", {"emptyDir": {}}, read_only=False)
    for number, claim in enumerate(volume_claims(run.spec)):
        read_only = claim != volume_claim(run.spec.target)
        source = {"persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}
        request.volumes[claim] = mount(f"data-{number}", f"/volumes/{claim}", source, read_only=read_only)
    for role, location in (("source", run.spec.source), ("target", run.spec.target)):
        if location and location.secret_ref:
            secret = {"secret": {"secretName": location.secret_ref.name}}
            setattr(request, f"{role}_secret_dir", mount(f"{role}-secret", f"/etc/firecube/{role}", secret))
    return request, volumes, mounts


def _is_bound_to_one_node(modes: list[str], *, is_written: bool) -> bool:
    is_shared = "ReadWriteMany" in modes or ("ReadOnlyMany" in modes and not is_written)
    return "ReadWriteOnce" in modes and not is_shared


def _same_node_as(pod_labels: list[str]) -> Json | None:
    """The first pod may go anywhere, since it matches its own rule. Other runs' pods carry the label too."""
    terms = [
        {"labelSelector": {"matchLabels": {label: "true"}}, "topologyKey": "kubernetes.io/hostname"}
        for label in pod_labels
    ]
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}} if terms else None


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in arguments and environment, and turns `$$` into `$`."""
    return text.replace("$", "$$")


def _dump(model: BaseModel) -> Json:
    return model.model_dump(mode="json", exclude_defaults=True)


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
