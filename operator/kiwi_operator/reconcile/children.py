"""Finds a store's objects, and brings them in line with its spec."""

import contextlib
import dataclasses
import secrets
from collections.abc import Iterator
from uuid import UUID

from pydantic import ValidationError

from kiwi_model.backup.credentials import BACKUP_KEY, RESTORE_KEY
from kiwi_model.protocol import Declaration
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.settings import parse_password
from kiwi_operator.children import names as keys
from kiwi_operator.children.objects import Blueprint, secret_value, secret_values, token_of
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import Rejected
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.kinds import Kind, store_of
from kiwi_operator.reasons import Problem, Wait
from kiwi_operator.reconcile import backups, capabilities, claim, deferral
from kiwi_operator.reconcile.facts import Facts, Note
from kiwi_operator.reconcile.roll import Roll
from kiwi_operator.resource.base import Json


@contextlib.contextmanager
def noting_problems(facts: Facts) -> Iterator[None]:
    """Ends one step of a pass, and lets the others go on."""
    try:
        yield
    except Refusal as refusal:
        facts.problems.append(refusal.finding)
    except Rejected as error:
        finding = Finding(
            reason=Problem.API_REJECTED,
            expected="the API server to accept the store's objects",
            found=str(error).rstrip("."),
            next_step="Correct the spec, or the quota or policy that is named.",
        )
        facts.problems.append(finding)


class Children:
    def __init__(self, cluster: Cluster, blueprint: Blueprint, facts: Facts) -> None:
        self._cluster = cluster
        self._blueprint = blueprint
        self._names = blueprint.names
        self._facts = facts
        self._live: dict[tuple[Kind, str], Json] = {}
        self._new_pod_could_start = False

    @property
    def token(self) -> str:
        return token_of(self._live.get((kinds.SECRET, self._names.token)))

    @property
    def _connection_password(self) -> bytes:
        secret = self._live.get((kinds.SECRET, self._names.connection))
        return secret_value(secret, keys.PASSWORD_KEY)

    @property
    def _claim(self) -> Json | None:
        return self._live.get((kinds.CLAIM, self._blueprint.claim_name))

    async def survey(self) -> bool:
        """Writes nothing. Says whether every name is either free or ours to use."""
        names, facts = self._names, self._facts
        expected = (
            (kinds.CLAIM, self._blueprint.claim_name),
            (kinds.CONFIG_MAP, names.identity),
            (kinds.CONFIG_MAP, names.declaration),
            (kinds.SECRET, names.connection),
            (kinds.SECRET, names.token),
            (kinds.SERVICE, names.store),
            (kinds.SERVICE, names.headless_service),
            (kinds.STATEFUL_SET, names.store),
        )
        for kind, name in expected:
            with noting_problems(facts):
                live = await self._cluster.find(kind, Key(names.namespace, name))
                if live and self._is_usable(kind, live):
                    self._live[kind, name] = live
        with noting_problems(facts):
            facts.store_id = self._recorded_id()
        facts.claim_size = claim.requested_size(self._claim)
        self._note_stateful_set(self._live.get((kinds.STATEFUL_SET, names.store)))
        with noting_problems(facts):
            claim.check_is_free(self._cluster, self._blueprint, facts.stateful_set)
        pod = self._cluster.cached(kinds.POD, Key(names.namespace, names.pod))
        facts.pod = pod if kinds.controls(facts.stateful_set, pod) else None
        return not facts.problems and not facts.waits

    async def converge(self, declaration: Declaration | None, roll: Roll) -> Declaration | None:
        """With anything wrong, a new store gets nothing, and a running one gets the rest.

        Returns the declaration with what only the store's objects can tell, or None if the running
        sidecar would misread it.
        """
        blueprint, facts = self._blueprint, self._facts
        may_send = not (
            declaration and facts.report and declaration.unmet_by(facts.report.capabilities)
        )
        if (
            declaration
            and not may_send
            and declaration.unmet_by(capabilities.of_next_pod(blueprint, facts))
        ):
            declaration = None  # or else it is mounted, for the pod that replaces this one
        password = None
        with noting_problems(facts):
            password = self._password_in_force(await self._password())
        with noting_problems(facts):
            claim.check(blueprint, self._claim, facts)
        with noting_problems(facts):
            await claim.check_backup_claim(self._cluster, blueprint)
            self._new_pod_could_start = True
        # The sidecar uses only the revision that was declared, so the two change together.
        credentials = await self._credentials() if declaration else self._copied()
        if facts.problems and not facts.stateful_set:
            return None

        with noting_problems(facts):
            if self._claim is None and not facts.problems:
                facts.claim_size = claim.requested_size(
                    await self._create(kinds.CLAIM, blueprint.claim())
                )
            if password:
                is_routed = capabilities.serves_through_router(blueprint, facts)
                connection = blueprint.connection(password, through_router=is_routed)
                await self._create_once(connection)
                await self._put(kinds.SECRET, connection)
            # With no credentials: an apply could never remove a key that was there at the create.
            token = self.token or secrets.token_hex(32)
            await self._create_once(blueprint.token(token, {}))
            await self._put(kinds.SECRET, blueprint.token(token, credentials))
            completed = self._completed(declaration, credentials) if declaration else None
            await self.mount(completed)
            await self._put(kinds.SERVICE, blueprint.headless_service())
            if self._claim:
                await self._put_stateful_set(roll)
                await self.mount(completed)  # again, since the template may have another image
        with noting_problems(facts):
            await self._put(kinds.SERVICE, blueprint.service())
        with noting_problems(facts):
            if self._claim:
                grown = await claim.grow(self._cluster, self._claim, blueprint.spec.storage.size)
                facts.claim_size = claim.requested_size(grown)
        return self._completed(declaration, credentials) if declaration and may_send else None

    async def mount(self, declaration: Declaration | None) -> None:
        """Leaves the pod the newest declaration that its next sidecar is known to understand."""
        known = capabilities.of_next_pod(self._blueprint, self._facts)
        if declaration is None or declaration.unmet_by(known):
            last = self._mounted()
            if last and not last.unmet_by(known):
                return
            if (misread := declaration or last) is None:
                return
            declaration = capabilities.stopped_instead(misread)
        await self._put(kinds.CONFIG_MAP, self._blueprint.declaration(declaration))

    def _mounted(self) -> Declaration | None:
        data = self._live.get((kinds.CONFIG_MAP, self._names.declaration), {}).get("data", {})
        try:
            return Declaration.read(data.get(keys.DECLARATION_KEY, ""))
        except ValidationError:
            return None

    async def record_identity(self, store_id: UUID) -> None:
        await self._create(kinds.CONFIG_MAP, self._blueprint.identity(store_id))
        self._facts.store_id = store_id

    async def _put_stateful_set(self, roll: Roll) -> None:
        blueprint, facts, live = self._fitted_blueprint(), self._facts, self._facts.stateful_set
        with roll.turn(self._cluster.cache, blueprint.spec, facts) as rolling:
            is_due = live is not None and (
                blueprint.edits_pod(live)
                or (rolling and facts.is_outdated)
                or capabilities.has_wrong_pod(facts)
            )
            keeping = None if is_due and not self._holds_pod() else live
            supported = capabilities.of_next_pod if keeping else capabilities.of_new_template
            wanted = blueprint.stateful_set(
                supported(blueprint, facts), keeping=keeping, rolling=rolling
            )
            self._note_stateful_set(await self._put(kinds.STATEFUL_SET, wanted))

    def _note_stateful_set(self, live: Json | None) -> None:
        self._facts.stateful_set = live
        self._facts.is_outdated = live is not None and self._fitted_blueprint().is_outdated(live)

    def _fitted_blueprint(self) -> Blueprint:
        with_router = capabilities.needs_router(self._blueprint, self._facts)
        if with_router != self._blueprint.with_router:
            self._blueprint = dataclasses.replace(self._blueprint, with_router=with_router)
        return self._blueprint

    def _holds_pod(self) -> bool:
        if self._claim and "deletionTimestamp" in self._claim["metadata"]:
            return True  # the pod is all that keeps the data from being deleted
        if not self._new_pod_could_start:
            return True
        if must_stay := deferral.pod_must_stay(self._blueprint.spec, self._facts):
            self._wait_for_reshard("The pod gets its new settings")
        return must_stay

    async def _credentials(self) -> dict[str, bytes]:
        """Like the password, they are copied, and the last good ones outlive a bad Secret."""
        spec, credentials = self._blueprint.spec, {}
        restore = spec.bootstrap.restore if self._facts.store_id is None else None
        for key, remote in ((BACKUP_KEY, spec.backup), (RESTORE_KEY, restore)):
            if remote and (reference := remote.credentials_secret_ref):
                if copied := self._copied_for(key, remote.url):
                    credentials[key] = copied
                with noting_problems(self._facts):
                    credentials[key] = await backups.read_credentials(
                        self._cluster, self._names.namespace, reference
                    )
        return credentials

    def _copied(self) -> dict[str, bytes]:
        values = secret_values(self._live.get((kinds.SECRET, self._names.token)))
        return {key: values[key] for key in (BACKUP_KEY, RESTORE_KEY) if key in values}

    def _copied_for(self, key: str, url: str) -> bytes:
        """Those of another URL would send the data to a bucket of this name on their server."""
        declared = self._mounted()
        remote = declared and (declared.backup if key == BACKUP_KEY else declared.restore)
        return self._copied().get(key, b"") if remote and remote.url == url else b""

    def _completed(self, declaration: Declaration, credentials: dict[str, bytes]) -> Declaration:
        backup = backups.with_revision(declaration.backup, credentials.get(BACKUP_KEY), self.token)
        if backup and self._claim:
            backup = backup.model_copy(update={"owner": self._claim["metadata"]["uid"]})
        restore = backups.with_revision(
            declaration.restore, credentials.get(RESTORE_KEY), self.token
        )
        return declaration.model_copy(update={"backup": backup, "restore": restore})

    def _password_in_force(self, wanted: str) -> str:
        """A pod with no router restarts Kiwi for a new one, so there it waits for a reshard."""
        if capabilities.serves_through_router(self._blueprint, self._facts):
            return wanted
        if self._connection_password and deferral.may_be_resharding(
            self._blueprint.spec, self._facts
        ):
            current = parse_password(self._connection_password)
            if current != wanted:
                self._wait_for_reshard("The password is changed")
            return current
        return wanted

    def _wait_for_reshard(self, what: str) -> None:
        message = f"{what} when the reshard ends. To have that now, remove spec.reshard."
        self._facts.waits.append(Note(Wait.WAITING_FOR_RESHARD, message))

    def _is_usable(self, kind: Kind, live: Json) -> bool:
        name = live["metadata"]["name"]
        if (kind, name) == (kinds.CLAIM, self._blueprint.spec.storage.existing_claim):
            return True
        if store_of(live) != self._names.store:
            way_out = "Give the store another name, or remove that object."
            if kind is kinds.CLAIM:
                way_out = "Give the store another name, or use it as spec.storage.existingClaim."
            raise Refusal(
                Problem.NAME_TAKEN,
                expected=f"the name {name} to be free for this store's {kind.name}",
                found=f"a {kind.name} that was not made for this store",
                next_step=way_out,
            )
        is_deleted = "deletionTimestamp" in live["metadata"]
        is_left_over = kinds.controller_uid(live) not in (None, self._blueprint.store_uid)
        if kind is not kinds.CLAIM and (is_deleted or is_left_over):
            message = f"Waiting for Kubernetes to remove the earlier {kind.name} {name}."
            self._facts.waits.append(Note(Wait.WAITING_FOR_DELETION, message))
            return False
        return True

    def _recorded_id(self) -> UUID | None:
        identity = self._live.get((kinds.CONFIG_MAP, self._names.identity))
        try:
            return UUID(identity.get("data", {}).get(keys.IDENTITY_KEY, "")) if identity else None
        except ValueError:
            raise Refusal(
                Problem.IDENTITY_UNREADABLE,
                expected=f"a UUID under {keys.IDENTITY_KEY} in ConfigMap {self._names.identity}",
                found="none",
                next_step="If the claim is the right one, delete the ConfigMap to record it again.",
            ) from None

    async def _password(self) -> str:
        """The user's is copied, so that a bad or missing one never reaches a serving pod."""
        reference = self._blueprint.spec.auth.password_secret_ref
        if reference is None:
            current = self._connection_password
            return parse_password(current) if current else secrets.token_hex(24)
        secret = await self._cluster.find(kinds.SECRET, Key(self._names.namespace, reference.name))
        if password := secret_value(secret, reference.key):
            return parse_password(password)
        raise Refusal(
            Problem.PASSWORD_NOT_FOUND,
            expected=f"a password under {reference.key} in Secret {reference.name}",
            found="no such value" if secret else "no such Secret",
            next_step="Put it there, or correct spec.auth.passwordSecretRef.",
        )

    async def _create(self, kind: Kind, wanted: Json) -> Json:
        live = self._live[kind, wanted["metadata"]["name"]] = await self._cluster.create(
            kind, wanted
        )
        return live

    async def _put(self, kind: Kind, wanted: Json) -> Json:
        slot = kind, wanted["metadata"]["name"]
        self._live[slot] = await self._cluster.converge(kind, wanted, self._live.get(slot))
        return self._live[slot]

    async def _create_once(self, secret: Json) -> None:
        """A create, unlike an apply, fails if another operator has just generated its own value."""
        if (kinds.SECRET, secret["metadata"]["name"]) not in self._live:
            await self._create(kinds.SECRET, secret)
