"""How the operator is configured: one JSON document, written by the chart."""

from pydantic import Field

from firecube.contract.model import Model
from firecube.contract.spec import EnvVar, Resources


class IngestorDefaults(Model):
    """What ingestor pods get where an IngestRun says nothing."""

    image: str
    image_pull_policy: str = "IfNotPresent"
    resources: Resources = Field(default_factory=Resources)
    env: list[EnvVar] = Field(default_factory=list)
    fs_group: int | None = None
    start_timeout_seconds: int = 3600
    """A run that can start no pod for this long fails, so that it does not hold its target for ever."""


class Settings(Model):
    namespace: str
    """The operator's own namespace, which holds the Leases."""
    leader_lease: str
    watch_namespaces: list[str] = Field(default_factory=list)
    """Empty for the whole cluster."""
    port: int = 9090
    log_level: str = "INFO"
    ingestor: IngestorDefaults

    @property
    def scopes(self) -> list[str | None]:
        """The namespaces to list, where None stands for all."""
        return [*self.watch_namespaces] or [None]
