"""What a user writes. Large Kubernetes types are passed through, which keeps the CRD small."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kiwi_model.access.passwords import MAX_OVERLAP_SECONDS
from kiwi_model.backup.location import MAX_URL_LENGTH
from kiwi_model.backup.retention import Count
from kiwi_model.backup.summary import CHOICE_PATTERN
from kiwi_model.environment import LogLevel
from kiwi_model.latency_cpu import DEFAULT_QUANTITY
from kiwi_model.reshard.request import Approval
from kiwi_model.settings import USER_SETTINGS
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import MAX_INSTANCES, InstanceCount, Routing, Topology
from kiwi_operator.resource import reserved, rules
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
Variables = Annotated[list[Json], AfterValidator(reserved.VARIABLE.check)]
Mounts = Annotated[list[Json], AfterValidator(reserved.MOUNT_PATH.check)]


class ExtraMetadata(ResourceModel):
    labels: Annotated[ExtraLabels, AfterValidator(reserved.METADATA_KEY.check)] = Field(default={})
    """Labels to add. One that you remove here is removed there too."""
    annotations: Annotated[dict[str, str], AfterValidator(reserved.METADATA_KEY.check)] = Field(
        default={}
    )
    """Annotations to add. One that you remove here is removed there too."""


class Storage(ExtraMetadata):
    """The volume. Its claim is kept when the store is deleted."""

    size: ByteSize | None = None
    """The claim's size, such as 10Gi. It cannot go below the claim's real size. Leave room for the
    second copy of the data that a reshard makes."""
    storage_class_name: Annotated[str, Field(max_length=253)] | None = None
    """The storage class of the claim that the operator creates. The default is the cluster's."""
    existing_claim: ObjectName | None = None
    """Use this PersistentVolumeClaim instead of creating one. The operator changes only the size,
    labels and annotations that are given here. Moving a store to a claim does not grow it."""

    @model_validator(mode="after")
    def _has_a_volume(self) -> Self:
        if self.size is None and self.existing_claim is None:
            raise ValueError(rules.NO_VOLUME)
        return self


class SwitchWindow(ResourceModel):
    """The time of day in which Kiwi may be restarted on the new data. It may cross midnight."""

    start: TimeOfDay
    """When the window opens, such as "02:00"."""
    end: TimeOfDay
    """When the window closes, such as "04:30"."""
    time_zone: str = "UTC"
    """The window's time zone, such as Europe/Paris."""


class SlotChoice(ResourceModel):
    """Slots to put on one instance. They stay there through later reshards."""

    first: Slot
    """The first slot of the range."""
    last: Slot | None = None
    """The last slot of the range. Leave it out for a single slot."""
    instance: Annotated[int, Field(ge=0, le=MAX_INSTANCES - 1)] | None = None
    """The instance to pin the slots to, counted from 0. Leave it out to unpin them, so that later
    reshards can move them."""


class Reshard(ResourceModel):
    """Moves the data to another number of instances, routing or slot map, while the store serves.

    Removing this block aborts a reshard that has not committed.
    """

    db_instance_num: InstanceCount | None = None
    """The number of instances to move to. The default is spec.dbInstanceNum."""
    routing: Routing | None = None
    """The routing to move to. The default is spec.routing."""
    slots: list[Annotated[SlotChoice, Field(json_schema_extra=rules.SLOT_CHOICE)]] = Field(
        default=[], max_length=1024
    )
    """Under Redis routing, ranges of slots to pin to chosen instances. If the number of instances
    stays the same, only these slots move."""
    approval: Approval = Approval.AUTOMATIC
    """With Manual, the reshard waits for approvedPlan. It always waits if its plan lists any
    behaviourChanges."""
    approved_plan: str | None = None
    """To approve a plan, copy status.reshard.plan.digest here, in quotes."""
    switch_window: Annotated[SwitchWindow, Field(json_schema_extra=rules.SWITCH_WINDOW)] | None = (
        None
    )
    rate_limit: ByteSize | None = None
    """The most bytes to copy each second, such as 50Mi. The default is no limit."""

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
    """The Secret with the S3 credentials: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. An s3://
    URL needs them, unless sidecar.webIdentity is set. It may also have AWS_ENDPOINT_URL,
    AWS_REGION, AWS_SESSION_TOKEN and AWS_CA_BUNDLE."""


class Restore(Remote):
    """Start from a backup, which is resharded to this store's dbInstanceNum and routing.

    The store that made the backup need not exist any more.
    """

    url: Annotated[str, Field(max_length=MAX_URL_LENGTH, json_schema_extra=rules.RESTORE_URL)]
    """The spec.backup.url of the store that made the backup."""
    backup: Annotated[str, Field(max_length=64, pattern=CHOICE_PATTERN)] | None = None
    """A backup's ID, or a store's ID to get that store's newest backup. The default is the newest
    backup at the URL."""


class Retention(ResourceModel):
    """Which backups to keep. With no rule, all are kept. Otherwise each rule keeps some.

    The newest backup is always kept, and the last one before a reshard's switch is kept for a week.
    If daily, weekly or monthly is set, every backup is kept for at least two days.
    """

    last: Count | None = None
    """Keep this many of the newest backups."""
    daily: Count | None = None
    """Keep each day's newest backup, for this many days (UTC) that have a backup."""
    weekly: Count | None = None
    """Keep each week's newest backup, for this many weeks that have a backup."""
    monthly: Count | None = None
    """Keep each month's newest backup, for this many months that have a backup."""


class Backup(Remote):
    """Where and when to back the store up.

    A backup is taken when this block is added, on the schedule, on request, and before a reshard
    switches.
    """

    url: Annotated[str, Field(max_length=MAX_URL_LENGTH, json_schema_extra=rules.BACKUP_URL)]
    """Where backups go: s3://BUCKET/PREFIX, or local:///backups if sidecar.backupClaim is set."""
    schedule: Annotated[str, Field(max_length=128, json_schema_extra=rules.SCHEDULE)] | None = None
    """Five cron fields, or @hourly, @daily, @weekly, @monthly or @yearly. The default is none."""
    time_zone: Annotated[str, Field(max_length=64)] = "UTC"
    """The schedule's time zone, such as Europe/Paris."""
    retention: Retention = Retention()


class Bootstrap(ResourceModel):
    """Where the first data comes from. It acts only on a store that has never had data."""

    adopt: Adopt | None = None
    restore: Restore | None = None


class SecretKeyRef(ResourceModel):
    """One key of a Secret in the store's namespace."""

    name: ObjectName
    """The Secret's name."""
    key: str = "password"
    """The key that holds the password. A line break at the end of its value is dropped."""


class Auth(ResourceModel):
    """How clients log in. By default a password is generated."""

    password_secret_ref: SecretKeyRef | None = None
    password_overlap_seconds: Annotated[int, Field(ge=0, le=MAX_OVERLAP_SECONDS)] = 0
    """How long a former password still works, once the connection Secret has the new one. Lowering
    it also shortens an overlap that has begun."""


class Tls(ResourceModel):
    """Makes clients need TLS. Neither this nor a renewal restarts anything."""

    secret_ref: SecretRef
    """A kubernetes.io/tls Secret, as cert-manager writes it. Its ca.crt, if it has one, is copied
    into the connection Secret."""
    client_ca_secret_ref: SecretRef | None = None
    """Makes clients need a certificate as well as the password. It must come from an authority in
    this Secret's ca.crt. This may be the same Secret."""


class Resources(ResourceModel):
    """A container's requests and limits."""

    requests: dict[str, Quantity] = Field(default={})
    """As in a pod. Write half a CPU as 500m or "0.5"."""
    limits: dict[str, Quantity] = Field(default={})
    """As in a pod."""


class WebIdentity(ResourceModel):
    """Reach S3 as the pod's service account, for a backup or restore that has no access key."""

    role_arn: Annotated[str, Field(min_length=20, max_length=2048, pattern=r"^arn:[!-~]+$")]
    """The role to assume, such as arn:aws:iam::123456789012:role/kiwi-backups."""
    audience: Annotated[str, Field(min_length=1, max_length=255)] = "sts.amazonaws.com"
    """The audience of the token, which the role must accept."""


class Sidecar(ResourceModel):
    """The container that checks the volume and moves data."""

    image: Image | None = None
    """The image of the sidecar and the router. The default is the image that the operator was
    configured with when it last changed the pod."""
    image_pull_policy: PullPolicy | None = None
    """As in a pod."""
    resources: Resources | None = None
    """The sidecar's requests and limits. A memory limit must have room for a backup plus
    status.reshard.plan.memoryBytesNeeded."""
    backup_claim: ObjectName | None = None
    """A second claim, on other storage, which is mounted at /backups for local:// backup URLs."""
    web_identity: WebIdentity | None = None
    env: Variables = Field(default=[])
    """Variables to add, as in a container. Those that start with AWS_ have no effect."""
    volume_mounts: Mounts = Field(default=[])
    """Mounts to add, as in a container."""


class Router(ResourceModel):
    """The container that clients connect to. It passes their commands on to Kiwi."""

    resources: Resources | None = None
    """The router's requests and limits. By default it requests 200m CPU and 128Mi. If both other
    containers have a limit, it gets the higher of the two, but at most 1 CPU, and between 768Mi and
    1Gi of memory. It never uses more than one core."""
    env: Variables = Field(default=[])
    """Variables to add, as in a container."""
    volume_mounts: Mounts = Field(default=[])
    """Mounts to add, as in a container."""
    disabled_commands: list[CommandName] = Field(default=[], max_length=256)
    """Commands to refuse, such as FLUSHALL, in any letter case. An edit restarts nothing."""
    latency_cpu: Annotated[int | str, Field(json_schema_extra=rules.LATENCY_CPU)] = DEFAULT_QUANTITY
    """The most CPU that the router and Kiwi together spend on cutting Kiwi's wait, such as 500m or
    "0.5". 0 spends none. At most half of either container's CPU limit is used. An edit restarts
    nothing."""


class Service(ResourceModel):
    """The Service that clients connect to."""

    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The Service's type. Set tls before you expose a store."""
    labels: ExtraLabels = Field(default={})
    """Labels for the Service. The store's own labels are never copied to its objects."""
    annotations: dict[str, str] = Field(default={})
    """As in a Service."""
    load_balancer_source_ranges: list[str] = Field(default=[])
    """As in a Service."""


class PodSettings(ResourceModel):
    """The fields that shape the pod. Only an edit to what `shaping_pod` gives replaces it."""

    image: Image
    """Kiwi's image. It needs kiwi on its PATH, a POSIX sh, mkfifo and sleep."""
    image_pull_policy: PullPolicy | None = None
    """As in a pod."""
    image_pull_secrets: list[SecretRef] = Field(default=[])
    """Secrets for pulling Kiwi's image and the sidecar's image."""
    resources: Resources | None = None
    """The requests and limits of Kiwi's container. By default it requests 200m CPU. Kiwi's cache
    and write buffers are fitted to the memory limit, unless config sets them."""
    env: Variables = Field(default=[])
    """Variables to add to Kiwi's container, as in a container."""
    volume_mounts: Mounts = Field(default=[])
    """Mounts to add to Kiwi's container, as in a container."""
    extra_containers: Annotated[
        list[Json], AfterValidator(reserved.CONTAINER.check), AfterValidator(reserved.PORT.check)
    ] = Field(default=[])
    """Containers to add, as in a pod."""
    extra_volumes: Annotated[list[Json], AfterValidator(reserved.VOLUME.check)] = Field(default=[])
    """Volumes to add, as in a pod."""
    log_level: LogLevel | None = None
    """How much Kiwi, the sidecar and the router log. With debug, Kiwi logs every key and value. By
    default Kiwi logs only errors, and the others log at info."""
    sidecar: Sidecar = Sidecar()
    router: Router = Router()
    pod_labels: ExtraLabels = Field(default={})
    """Labels to add to the pod."""
    pod_annotations: dict[str, str] = Field(default={})
    """Annotations to add to the pod. To restart it, give kiwistore.io/restarted-at a new value."""
    pod_security_context: Json = Field(default={})
    """Fields that override the pod's default securityContext. The default has user, group and
    fsGroup 10001, and meets the restricted Pod Security level."""
    service_account_name: ObjectName | None = None
    """As in a pod. Its token is not mounted."""
    priority_class_name: ObjectName | None = None
    """As in a pod."""
    node_selector: dict[str, str] = Field(default={})
    """As in a pod. The operator adds kubernetes.io/os: linux and kubernetes.io/arch: amd64, each
    unless this or a required node affinity names that label."""
    affinity: Json = Field(default={})
    """As in a pod."""
    tolerations: list[Json] = Field(default=[])
    """As in a pod."""
    topology_spread_constraints: list[Json] = Field(default=[])
    """As in a pod."""

    def shaping_pod(self) -> Json:
        """Without defaults, so that a release which adds a field changes no store's."""
        container = Router.model_validate(
            self.router.model_dump(include={"resources", "env", "volume_mounts"})
        )
        return self.model_copy(update={"router": container}).model_dump(
            include=set(PodSettings.model_fields), by_alias=True, exclude_defaults=True
        )


class Spec(PodSettings):
    """The store as it should be."""

    db_instance_num: InstanceCount
    """How many RocksDB instances Kiwi spreads its keys over. They are not replicas. To change the
    number, use reshard."""
    routing: Routing = Routing.KIWI
    """How keys are assigned to instances. Redis routing supports hash tags and can move single
    slots. To change the routing, use reshard."""
    storage: Storage = Field(json_schema_extra=rules.STORAGE)
    reshard: Reshard | None = None
    bootstrap: Bootstrap = Field(default=Bootstrap(), json_schema_extra=rules.BOOTSTRAP)
    backup: Backup | None = None
    auth: Auth = Auth()
    tls: Tls | None = None
    config: dict[str, int | str] = Field(
        default={},
        max_length=64,
        description=(
            'Settings for Kiwi. Put "yes" and "no" in quotes. '
            f"The keys are {', '.join(sorted(USER_SETTINGS))}."
        ),
        json_schema_extra=rules.CONFIG,
    )
    service: Service = Service()
    connection_secret: ExtraMetadata = ExtraMetadata()
    """The Secret NAME-connection, which clients read."""
    paused: bool = False
    """If true, the operator only updates the status. A running reshard continues."""
    stopped: bool = False
    """If true, Kiwi stops. The pod stays, so that you can inspect the volume."""
    deletion_protection: bool = True
    """If true, this resource cannot be deleted. That guards against a forced apply, which deletes a
    resource when an edit to it is refused."""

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
