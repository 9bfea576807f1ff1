"""What a user writes. Large Kubernetes types are passed through, which keeps the CRD small."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kiwi_model.backup.location import MAX_URL_LENGTH
from kiwi_model.backup.retention import Count
from kiwi_model.backup.summary import CHOICE_PATTERN
from kiwi_model.reshard.request import Approval
from kiwi_model.settings import USER_SETTINGS
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import MAX_INSTANCES, InstanceCount, Routing, Topology
from kiwi_operator.resource import rules
from kiwi_operator.resource.base import Json, ResourceModel

ByteSize = Annotated[str, Field(max_length=16, json_schema_extra=rules.BYTE_SIZE)]
# Checked here too, since the StatefulSet's own error for `8GB` names no field.
_NUMBER = r"([0-9]+[.]?[0-9]*|[.][0-9]+)"
Quantity = Annotated[
    int | str,
    Field(json_schema_extra={"pattern": rf"^{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$"}),
]
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
Image = Annotated[str, Field(max_length=1024, pattern=r"^\S+$")]
TimeOfDay = Annotated[str, Field(max_length=16, json_schema_extra=rules.TIME_OF_DAY)]
Slot = Annotated[int, Field(ge=0, le=REDIS_SLOTS - 1)]
CommandName = Annotated[str, Field(max_length=64, json_schema_extra=rules.COMMAND_TO_DISABLE)]
PullPolicy = Literal["Always", "IfNotPresent", "Never"]
ExtraLabels = Annotated[dict[str, str], Field(json_schema_extra=rules.EXTRA_LABELS)]


class Storage(ResourceModel):
    """The volume. Its claim is kept when the store is deleted."""

    size: ByteSize | None = None
    """Such as 10Gi. It only grows. A reshard needs room for a second copy of the data."""
    storage_class_name: Annotated[str, Field(max_length=253)] | None = None
    """The class of the claim that the operator creates. The default is the cluster's."""
    existing_claim: ObjectName | None = None
    """Use this claim and create none. It is changed only to grow it to size, if that is given."""

    @model_validator(mode="after")
    def _has_a_volume(self) -> Self:
        if self.size is None and self.existing_claim is None:
            raise ValueError(rules.NO_VOLUME)
        return self


class SwitchWindow(ResourceModel):
    """A daily span in which the engine may be restarted for the switch. It may cross midnight."""

    start: TimeOfDay
    """Such as "02:00"."""
    end: TimeOfDay
    """Such as "04:30"."""
    time_zone: str = "UTC"
    """Such as Europe/Paris."""


class SlotChoice(ResourceModel):
    """Slots to put on one instance. They stay there through later reshards."""

    first: Slot
    """The first slot of the range."""
    last: Slot | None = None
    """The default is first."""
    instance: Annotated[int, Field(ge=0, le=MAX_INSTANCES - 1)] | None = None
    """Counted from 0. Leave it out to let later reshards move these slots again."""


class Reshard(ResourceModel):
    """The only way to change the topology. Removing it aborts a reshard that has not committed."""

    db_instance_num: InstanceCount | None = None
    """The count to move to. The default is spec.dbInstanceNum."""
    routing: Routing | None = None
    """The routing to move to. The default is spec.routing."""
    slots: list[Annotated[SlotChoice, Field(json_schema_extra=rules.SLOT_CHOICE)]] = Field(
        default=[], max_length=1024
    )
    """Under Redis routing, slots to place. With no change of count, only these move."""
    approval: Approval = Approval.AUTOMATIC
    """Manual waits for approvedPlan. So does any plan that changes what commands do."""
    approved_plan: str | None = None
    """The digest in status.reshard.plan, to approve that plan. Quote it."""
    switch_window: Annotated[SwitchWindow, Field(json_schema_extra=rules.SWITCH_WINDOW)] | None = (
        None
    )
    rate_limit: ByteSize | None = None
    """Bytes of rows to copy each second, such as 50Mi. The default is no limit."""

    @model_validator(mode="after")
    def _has_a_target(self) -> Self:
        if not (self.db_instance_num or self.routing or self.slots):
            raise ValueError(rules.NO_TARGET)
        return self


class Adopt(ResourceModel):
    """Take over a plain Kiwi data directory that is already on the claim."""

    path: Annotated[str, Field(min_length=1, max_length=1024, json_schema_extra=rules.ADOPT_PATH)]
    """Kiwi's data-dir, relative to the claim's root."""


class SecretRef(ResourceModel):
    name: ObjectName
    """A Secret in the store's namespace."""


class Remote(ResourceModel):
    credentials_secret_ref: SecretRef | None = None
    """Needed for s3://. It has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and may have
    AWS_ENDPOINT_URL, AWS_REGION, AWS_SESSION_TOKEN and AWS_CA_BUNDLE."""


class Restore(Remote):
    """Start from a backup, resharded to this store's topology. Its source need not exist."""

    url: Annotated[str, Field(max_length=MAX_URL_LENGTH, json_schema_extra=rules.RESTORE_URL)]
    """The spec.backup.url of the store that made the backup."""
    backup: Annotated[str, Field(max_length=64, pattern=CHOICE_PATTERN)] | None = None
    """A backup's ID, or a store's ID for its newest. The default is the newest."""


class Retention(ResourceModel):
    """A backup stays if any of these keeps it, and the newest always does. By default all stay.

    The last one before a reshard's switch stays for a week. With daily, weekly or monthly, every
    backup stays for two days.
    """

    last: Count | None = None
    """Keep this many of the newest."""
    daily: Count | None = None
    """Keep the newest of each of this many days that have one, in UTC."""
    weekly: Count | None = None
    """The same for weeks."""
    monthly: Count | None = None
    """The same for months."""


class Backup(Remote):
    """Back up when this is added, on the schedule, on request, and before a reshard switches."""

    url: Annotated[str, Field(max_length=MAX_URL_LENGTH, json_schema_extra=rules.BACKUP_URL)]
    """s3://BUCKET/PREFIX, or local:///backups with sidecar.backupClaim."""
    schedule: Annotated[str, Field(max_length=128, json_schema_extra=rules.SCHEDULE)] | None = None
    """Five cron fields, or @hourly, @daily, @weekly, @monthly or @yearly. The default is none."""
    time_zone: Annotated[str, Field(max_length=64)] = "UTC"
    """Of the schedule, such as Europe/Paris."""
    retention: Retention = Retention()


class Bootstrap(ResourceModel):
    """Where the first data comes from. It acts only on a store that has never had data."""

    adopt: Adopt | None = None
    restore: Restore | None = None


class SecretKeyRef(ResourceModel):
    """One key of a Secret in the store's namespace."""

    name: ObjectName
    """The Secret."""
    key: str = "password"
    """A final line break in its value is dropped."""


class Auth(ResourceModel):
    """How clients log in. By default a password is generated."""

    password_secret_ref: SecretKeyRef | None = None


class Resources(ResourceModel):
    """A container's requests and limits."""

    requests: dict[str, Quantity] = Field(default={})
    """As in a pod. Write half a CPU as 500m or "0.5"."""
    limits: dict[str, Quantity] = Field(default={})
    """As in a pod."""


class Sidecar(ResourceModel):
    """The container that checks the volume and moves data."""

    image: Image | None = None
    """The router's too. By default, the operator's choice at the pod's last edit or roll."""
    image_pull_policy: PullPolicy | None = None
    """As in a pod."""
    resources: Resources | None = None
    """A memory limit must cover a backup, and status.reshard.plan.memoryBytesNeeded beside it."""
    backup_claim: ObjectName | None = None
    """A claim on other storage, to mount at /backups for local:// URLs."""


class Router(ResourceModel):
    """The container that clients connect to. It passes their commands on to Kiwi."""

    resources: Resources | None = None
    """The default requests 200m and 128Mi. Where both other containers have a limit, it has the
    higher of theirs, up to 1 CPU, and from 768Mi to 1Gi. It uses one core at most."""
    disabled_commands: list[CommandName] = Field(default=[], max_length=256)
    """Commands to refuse, such as FLUSHALL, in any letter case. An edit restarts nothing."""


class Service(ResourceModel):
    """The Service that clients connect to."""

    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """There is no TLS, so think before exposing it."""
    labels: ExtraLabels = Field(default={})
    """The store's own labels are never copied to its objects."""
    annotations: dict[str, str] = Field(default={})
    """As in a Service."""
    load_balancer_source_ranges: list[str] = Field(default=[])
    """As in a Service."""


class PodSettings(ResourceModel):
    """The fields that shape the pod. Only an edit to what `shaping_pod` gives replaces it."""

    image: Image
    """Any image with kiwi on its PATH, a POSIX sh, mkfifo and sleep."""
    image_pull_policy: PullPolicy | None = None
    """As in a pod."""
    image_pull_secrets: list[SecretRef] = Field(default=[])
    """For both of the pod's images."""
    resources: Resources | None = None
    """For the Kiwi container."""
    sidecar: Sidecar = Sidecar()
    router: Router = Router()
    pod_labels: ExtraLabels = Field(default={})
    """Added to the pod."""
    pod_annotations: dict[str, str] = Field(default={})
    """Added to the pod. A new value for kiwistore.io/restarted-at replaces it."""
    pod_security_context: Json = Field(default={})
    """A pod's securityContext, laid over the defaults: user, group and fsGroup 10001, and what the
    restricted Pod Security level asks."""
    service_account_name: ObjectName | None = None
    """As in a pod. Its token is not mounted."""
    priority_class_name: ObjectName | None = None
    """As in a pod."""
    node_selector: dict[str, str] = Field(default={})
    """As in a pod."""
    affinity: Json = Field(default={})
    """As in a pod."""
    tolerations: list[Json] = Field(default=[])
    """As in a pod."""
    topology_spread_constraints: list[Json] = Field(default=[])
    """As in a pod."""

    def shaping_pod(self) -> Json:
        """Without defaults, so that a release which adds a field changes no store's."""
        only_resources = self.model_copy(update={"router": Router(resources=self.router.resources)})
        return only_resources.model_dump(
            include=set(PodSettings.model_fields), by_alias=True, exclude_defaults=True
        )


class Spec(PodSettings):
    """The store as it should be."""

    db_instance_num: InstanceCount
    """How many RocksDB instances Kiwi spreads keys over; not replicas. Change it with reshard."""
    routing: Routing = Routing.KIWI
    """How a key finds its instance. Redis adds hash tags, and lets single slots be moved."""
    storage: Storage = Field(json_schema_extra=rules.STORAGE)
    reshard: Reshard | None = None
    bootstrap: Bootstrap = Field(default=Bootstrap(), json_schema_extra=rules.BOOTSTRAP)
    backup: Backup | None = None
    auth: Auth = Auth()
    config: dict[str, int | str] = Field(
        default={},
        max_length=64,
        description=f'Kiwi settings. Quote "yes" and "no". {", ".join(sorted(USER_SETTINGS))}.',
        json_schema_extra=rules.CONFIG,
    )
    service: Service = Service()
    paused: bool = False
    """Change nothing, and only report. A reshard in progress goes on."""
    stopped: bool = False
    """Stop the engine, and keep the pod so that the volume can be inspected."""
    deletion_protection: bool = True
    """Refuse to delete this resource, because a forced apply answers a refused edit that way."""

    @property
    def topology(self) -> Topology:
        return Topology(db_instance_num=self.db_instance_num, routing=self.routing)

    @property
    def reshard_topology(self) -> Topology | None:
        if self.reshard is None:
            return None
        return Topology(
            db_instance_num=self.reshard.db_instance_num or self.db_instance_num,
            routing=self.reshard.routing or self.routing,
        )
