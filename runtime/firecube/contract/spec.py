"""What a user asks for: an IngestRun and its `spec`.

The CRD is generated from these models. Rules given with `cel` hold on a cluster only, so a local run may
name `file://` URIs and bare paths. In a URI, `%`, `#` and `?` are ordinary characters.
"""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StringConstraints

from firecube.contract.model import Model

GROUP = "firecube.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
DEFAULT_PARALLELISM = 4
MAX_PARALLELISM = 2_500
MAX_INT32 = 2**31 - 1

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = f"{_DNS_LABEL}([.]{_DNS_LABEL})*"
_QUANTITY = r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE]|[eE][0-9]+)?$"

ObjectName = Annotated[str, StringConstraints(max_length=253, pattern=f"^{_DNS_NAME}$")]
LabelValue = Annotated[str, StringConstraints(max_length=63, pattern=r"^(\w([-.\w]*\w)?)?$")]
Quantity = Annotated[int, Field(ge=0)] | Annotated[str, StringConstraints(max_length=32, pattern=_QUANTITY)]


def cel(*rules: tuple[str, str]) -> dict[str, Any]:
    """Schema keywords for rules that the API server checks, each given with its message."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


class SecretRef(Model):
    name: ObjectName
    """Name of a Secret in the run's namespace."""


class Location(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            (
                "self.uri.startsWith('s3://') || "
                "!(has(self.secretRef) || has(self.endpoint) || has(self.region) || self.anonymous)",
                "secretRef, endpoint, region and anonymous apply to s3:// only: remove them",
            ),
            ("!(has(self.secretRef) && self.anonymous)", "give either secretRef or anonymous, not both"),
        )
    )

    uri: str = Field(
        min_length=1,
        max_length=4096,
        json_schema_extra=cel(
            (
                f"self.matches('^(s3://[A-Za-z0-9][-A-Za-z0-9._]*|pvc://{_DNS_NAME})(/|$)')",
                "must be s3://bucket/key or pvc://claim/path; local files would vanish with the pod",
            ),
            ("!self.matches('/[.][.]?(/|$)|[^:]//')", "must not contain '..', '.' or '//': give the plain path"),
        ),
    )
    """`s3://bucket/key`, or `pvc://claim/path` for a PersistentVolumeClaim in the run's namespace."""
    secret_ref: SecretRef | None = None
    """A Secret with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and optionally `AWS_SESSION_TOKEN`,
    `AWS_REGION` and `AWS_ENDPOINT_URL`. Without one, the pod's own AWS identity is used."""
    endpoint: str | None = Field(
        default=None,
        max_length=512,
        json_schema_extra=cel(
            (
                "self.matches('^https?://[^/@ ]+(/|$)')",
                "must be http(s)://host[:port]; credentials belong in the Secret",
            )
        ),
    )
    """URL of the S3 service, if it is not AWS."""
    region: str | None = Field(default=None, max_length=64)
    """Region of the bucket."""
    anonymous: bool = False
    """Send unsigned requests, as public buckets expect."""


class Source(Location):
    filters: list[Annotated[str, StringConstraints(max_length=1024)]] = Field(default_factory=list, max_length=256)
    """Glob patterns, as for `--input-filters`. A leading `!` leaves matching files out."""


class Resources(Model):
    requests: dict[str, Quantity] = Field(default_factory=dict, max_length=16)
    """What each pod reserves, such as `cpu: 500m`."""
    limits: dict[str, Quantity] = Field(default_factory=dict, max_length=16)
    """What each pod may use at most, such as `memory: 2Gi`."""


class KeyRef(Model):
    name: ObjectName
    """Name of the object, in the run's namespace."""
    key: str = Field(max_length=253)
    """The key to read."""


class EnvSource(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            ("has(self.secretKeyRef) != has(self.configMapKeyRef)", "give secretKeyRef or configMapKeyRef")
        )
    )

    secret_key_ref: KeyRef | None = None
    """A key of a Secret."""
    config_map_key_ref: KeyRef | None = None
    """A key of a ConfigMap."""


class EnvVar(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(("!(has(self.value) && has(self.valueFrom))", "give value or valueFrom"))
    )

    name: str = Field(max_length=253, pattern=r"^[A-Za-z_][-.A-Za-z0-9_]*$")
    """Name of the variable."""
    value: str | None = Field(default=None, max_length=4096)
    """Its value, exactly as typed: `$(NAME)` is not expanded."""
    value_from: EnvSource | None = None
    """Where to read the value instead."""


class Toleration(Model):
    key: str | None = Field(default=None, max_length=317)
    """The taint's key. Leave it out to match every taint."""
    operator: Literal["Equal", "Exists"] | None = None
    """`Equal` unless given."""
    value: LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Leave it out to match every effect."""
    toleration_seconds: int | None = None
    """How long a pod stays on a node with a `NoExecute` taint."""


class PodOptions(Model):
    service_account_name: ObjectName | None = None
    """For cloud identity and pull secrets. Its API token is never mounted."""
    env: list[EnvVar] = Field(default_factory=list, max_length=64)
    """Environment variables of the ingestor."""
    labels: dict[str, LabelValue] = Field(
        default_factory=dict,
        max_length=32,
        json_schema_extra=cel(
            ("self.all(key, !key.startsWith('firecube.dev/'))", "firecube.dev/ labels are the operator's")
        ),
    )
    """Labels of the pods."""
    annotations: dict[str, Annotated[str, StringConstraints(max_length=4096)]] = Field(
        default_factory=dict,
        max_length=32,
        json_schema_extra=cel(
            (
                "self.all(key, !key.startsWith('firecube.dev/') && "
                "!key.startsWith('container.apparmor.security.beta.kubernetes.io/'))",
                "firecube.dev/ and AppArmor annotations cannot be set",
            )
        ),
    )
    """Annotations of the pods."""
    node_selector: dict[str, LabelValue] = Field(default_factory=dict, max_length=32)
    """Labels that a node must have."""
    tolerations: list[Toleration] = Field(default_factory=list, max_length=32)
    """Taints that the pods tolerate."""
    image_pull_secrets: list[SecretRef] = Field(default_factory=list, max_length=16)
    """Secrets for pulling the image."""
    run_as_user: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """User id, never root. The image's user unless given."""
    run_as_group: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """Group id. The image's group unless given."""
    fs_group: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """Group that is given write access to the volumes. The chart's `ingestor.fsGroup` unless given."""
    supplemental_groups: list[Annotated[int, Field(ge=0, le=MAX_INT32)]] = Field(default_factory=list, max_length=16)
    """Further groups, as shared file systems often need."""


class RunSpec(Model):
    plugin: str = Field(min_length=1, max_length=128)
    """Name of the plugin: `netcdf`, `csv`, or one that is installed in the image."""
    source: Source | None = None
    """Where the input files are. A plugin that finds its own items may need none."""
    target: Location
    """Where the product goes. Its `uri` and `endpoint` cannot be changed."""
    product_name: str | None = Field(default=None, min_length=1, max_length=253)
    """Name of the product in records and metrics. The plugin's own unless given."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The keys of `--option`, with typed values."""
    output_format: str | None = Field(default=None, min_length=1, max_length=64)
    """As `--output-format`: checked against what the plugin writes."""
    in_memory: bool = False
    """As `--in-memory`: sets `ctx.in_memory`."""
    parallelism: int | None = Field(default=None, ge=1, le=MAX_PARALLELISM)
    """Pods that work at once: 4 unless given, or 1 for a plugin that writes for itself. It can be changed
    while the run works."""
    attempt: int = Field(default=1, ge=1, le=MAX_INT32)
    """Raise it to resume a run that has ended. Finished batches are kept."""
    retries: int = Field(default=3, ge=0, le=100)
    """How often a pod is started again after a passing fault or a crash. Evictions do not count; bad data
    and bad configuration are never retried."""
    suspend: bool = False
    """Stop the pods and free the target. Finished batches are kept for when the run goes on."""
    active_deadline_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """Fail an attempt this long after it got the target. Resuming restarts the clock."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """Delete the IngestRun and its pods this long after it has ended. The product stays."""
    image: str | None = Field(default=None, max_length=512, pattern=r"^\S+$")
    """Image with Firecube and the plugin. The operator's own unless given."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """When to pull the image."""
    resources: Resources | None = None
    """Requests and limits of each pod. The chart's `ingestor.resources` unless given."""
    pod: PodOptions = Field(default_factory=PodOptions)
    """Identity, environment and placement of the pods."""

    @property
    def pods(self) -> int:
        """How many pods work at once for a template plugin."""
        return self.parallelism or DEFAULT_PARALLELISM


class Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class IngestRun(Model):
    """Turns an archive of files into a Zarr cube or a Parquet dataset."""

    api_version: Literal["firecube.dev/v1alpha1"] = "firecube.dev/v1alpha1"
    kind: Literal["IngestRun"] = "IngestRun"
    metadata: Metadata = Field(default_factory=Metadata)
    spec: RunSpec
    status: dict[str, Any] | None = Field(default=None, exclude=True)
    """Accepted so that the output of `kubectl get -o yaml` can be run as it is."""
