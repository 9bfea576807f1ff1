"""The objects that a store has in the cluster, as this pass last read or wrote them."""

from uuid import UUID

from pydantic import ValidationError

from kiwi_model.protocol import Declaration
from kiwi_model.refusal import Refusal
from kiwi_operator.children import names as keys
from kiwi_operator.children.objects import Blueprint, token_of
from kiwi_operator.kube import kinds
from kiwi_operator.kube.cache import Key
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.kube.kinds import Kind, store_of
from kiwi_operator.reasons import Problem, Wait
from kiwi_operator.reconcile import claim, metadata
from kiwi_operator.reconcile.facts import Facts, Note, noting_problems
from kiwi_operator.resource.base import Json


class Inventory:
    def __init__(self, cluster: Cluster, blueprint: Blueprint, facts: Facts) -> None:
        self._cluster = cluster
        self._blueprint = blueprint
        self._names = blueprint.names
        self._facts = facts
        self._live: dict[tuple[Kind, str], Json] = {}

    @property
    def claim(self) -> Json | None:
        return self._live.get((kinds.CLAIM, self._blueprint.claim_name))

    @claim.setter
    def claim(self, written: Json) -> None:
        self._live[kinds.CLAIM, self._blueprint.claim_name] = written

    @property
    def token_secret(self) -> Json | None:
        return self._live.get((kinds.SECRET, self._names.token))

    @property
    def token(self) -> str:
        return token_of(self.token_secret)

    @property
    def connection_secret(self) -> Json | None:
        return self._live.get((kinds.SECRET, self._names.connection))

    @property
    def declaration(self) -> Declaration | None:
        data = self._live.get((kinds.CONFIG_MAP, self._names.declaration), {}).get("data", {})
        try:
            return Declaration.read(data.get(keys.DECLARATION_KEY, ""))
        except ValidationError:
            return None

    async def read(self) -> bool:
        """Says whether every name is either free or ours to use."""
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
        facts.claim_size = claim.real_size(self.claim)
        facts.stateful_set = self._live.get((kinds.STATEFUL_SET, names.store))
        with noting_problems(facts):
            claim.check_is_free(self._cluster, self._blueprint, facts.stateful_set)
        pod = self._cluster.cached(kinds.POD, Key(names.namespace, names.pod))
        facts.pod = pod if kinds.controls(facts.stateful_set, pod) else None
        return not facts.problems and not facts.waits

    async def create(self, kind: Kind, wanted: Json) -> None:
        self._live[kind, wanted["metadata"]["name"]] = await self._cluster.create(kind, wanted)

    async def put(self, kind: Kind, wanted: Json) -> Json:
        key = kind, wanted["metadata"]["name"]
        self._live[key] = await self._cluster.converge(kind, wanted, self._live.get(key))
        return self._live[key]

    async def put_extra_metadata(self) -> None:
        """Apart from the other writes, so that a label which is rejected holds up nothing else."""
        spec = self._blueprint.spec
        for key, extras in (
            ((kinds.CLAIM, self._blueprint.claim_name), spec.storage),
            ((kinds.SECRET, self._names.connection), spec.connection_secret),
        ):
            with noting_problems(self._facts):
                if live := self._live.get(key):
                    self._live[key] = await metadata.put_extras(self._cluster, key[0], live, extras)

    async def create_once(self, secret: Json) -> None:
        """A create, unlike an apply, fails if another operator has just generated its own value."""
        if (kinds.SECRET, secret["metadata"]["name"]) not in self._live:
            await self.create(kinds.SECRET, secret)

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
