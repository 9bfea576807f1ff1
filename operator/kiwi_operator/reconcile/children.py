"""Brings a store's objects in line with its spec."""

import dataclasses
import secrets
from uuid import UUID

from kiwi_model.protocol import Declaration
from kiwi_operator.children.objects import Blueprint
from kiwi_operator.kube import kinds
from kiwi_operator.kube.api import Unavailable
from kiwi_operator.kube.cluster import Cluster
from kiwi_operator.reasons import WarningReason
from kiwi_operator.reconcile import (
    capabilities,
    claim,
    credentials,
    pod_state,
    resizing,
    restarts,
    trial,
)
from kiwi_operator.reconcile.access import Access, AccessChooser
from kiwi_operator.reconcile.facts import Facts, Note, noting_problems
from kiwi_operator.reconcile.inventory import Inventory
from kiwi_operator.reconcile.metadata import with_extras
from kiwi_operator.reconcile.restarts import Rollout
from kiwi_operator.resource.base import Json


class Children:
    def __init__(self, cluster: Cluster, blueprint: Blueprint, facts: Facts) -> None:
        self.inventory = Inventory(cluster, blueprint, facts)
        self._cluster = cluster
        self._blueprint = blueprint
        self._facts = facts

    async def read(self) -> bool:
        """Says whether the objects may be written."""
        is_usable = await self.inventory.read()
        self._note_stateful_set(self._facts.stateful_set)
        return is_usable

    async def converge(
        self, declaration: Declaration | None, rollout: Rollout
    ) -> Declaration | None:
        """Returns the declaration to send, or None if the running sidecar would misread it.

        All checks come before the first write, the most urgent first. With any problem a new store
        gets no objects, and a running one gets those that the problem does not touch.
        """
        cluster, blueprint, facts = self._cluster, self._blueprint, self._facts
        inventory = self.inventory
        may_send = True
        if declaration and facts.report and declaration.unmet_by(facts.report.capabilities):
            may_send = False
            if declaration.unmet_by(capabilities.of_next_pod(blueprint, facts)):
                declaration = None  # or else it is mounted, for the pod that replaces this one

        access = await AccessChooser(cluster, blueprint, facts, inventory).choose(declaration)
        declaration = access.declaration
        with noting_problems(facts):
            claim.check(blueprint, inventory.claim, facts)
        could_start = await claim.can_mount_backups(cluster, blueprint, facts)
        # The sidecar uses only the revision that was declared, so the two change together.
        s3 = credentials.copies(inventory)
        if declaration:
            s3 = await credentials.choose_for_s3(cluster, blueprint, facts, inventory)
        if facts.problems and not facts.stateful_set:
            return None

        with noting_problems(facts):  # one block: the pod needs all that is written before it
            await self._put_claim_and_secrets(access, s3)
            completed = credentials.complete(declaration, s3, inventory) if declaration else None
            await self.mount(completed)
            await inventory.put(kinds.SERVICE, blueprint.headless_service())
            if inventory.claim:
                await self._prepare_claim(inventory.claim)
                await self._put_stateful_set(rollout, could_start=could_start)
                await self.mount(completed)  # again, since the template may have another image
        with noting_problems(facts):
            await inventory.put(kinds.SERVICE, blueprint.service())
        await inventory.put_extra_metadata()
        with noting_problems(facts):
            if inventory.claim:
                size = blueprint.spec.storage.size
                inventory.claim = await resizing.resize(cluster, inventory.claim, size)
                facts.claim_size = claim.real_size(inventory.claim)
        if declaration and may_send:
            return credentials.complete(declaration, s3, inventory)
        return None

    async def _put_claim_and_secrets(self, access: Access, s3: dict[str, bytes]) -> None:
        blueprint, facts, inventory = self._blueprint, self._facts, self.inventory
        spec = blueprint.spec
        if inventory.claim is None and not facts.problems:
            await inventory.create(kinds.CLAIM, with_extras(blueprint.claim(), spec.storage))
            facts.claim_size = claim.real_size(inventory.claim)
        token = inventory.token or secrets.token_hex(32)
        # Each is created bare: an apply could never remove a key that was there at the create.
        writes = [(blueprint.token(token, {}), blueprint.token(token, s3 | access.files))]
        if told := access.connection:
            bare = blueprint.connection(dataclasses.replace(told, authority=""))
            bare = with_extras(bare, spec.connection_secret)
            # A password is written to its new place first, so a pass that is cut short loses none.
            writes.insert(access.has_next_password, (bare, blueprint.connection(told)))
        for bare, whole in writes:
            await inventory.create_once(bare)
            await inventory.put(kinds.SECRET, whole)

    async def _prepare_claim(self, live: Json) -> None:
        """Before the StatefulSet is written, since only that tells of a move to another claim."""
        blueprint, running = self._blueprint, self._facts.stateful_set
        storage = blueprint.spec.storage
        if running and not claim.holds_data_on(running, blueprint.claim_name):
            live = await resizing.keep_size(self._cluster, live, storage.size)
        self.inventory.claim = await claim.give_class(
            self._cluster, live, storage.storage_class_name
        )

    async def mount(self, declaration: Declaration | None) -> None:
        """Leaves the pod the newest declaration that its next sidecar is known to understand."""
        known = capabilities.of_next_pod(self._blueprint, self._facts)
        if declaration is None or declaration.unmet_by(known):
            last = self.inventory.declaration
            if last and not last.unmet_by(known):
                return
            if (misread := declaration or last) is None:
                return
            declaration = capabilities.stopped_instead(misread)
        await self.inventory.put(kinds.CONFIG_MAP, self._blueprint.declaration(declaration))

    async def record_identity(self, store_id: UUID) -> None:
        await self.inventory.create(kinds.CONFIG_MAP, self._blueprint.identity(store_id))
        self._facts.store_id = store_id

    async def _put_stateful_set(self, rollout: Rollout, *, could_start: bool) -> None:
        blueprint, facts, live = self._fitted_blueprint(), self._facts, self._facts.stateful_set
        is_edited = bool(live and (blueprint.edits_pod(live) or capabilities.has_wrong_pod(facts)))
        if live and could_start:
            could_start = await self._try_pod(blueprint, live, rollout, is_edited=is_edited)
        cache = self._cluster.cache
        with rollout.turn(cache, blueprint.spec, facts, may_begin=could_start) as rolling:
            is_due = is_edited or (rolling and facts.is_outdated)
            keeping = None if is_due and could_start and not self._must_keep_pod() else live
            supported = capabilities.of_next_pod if keeping else capabilities.of_new_template
            wanted = blueprint.stateful_set(
                supported(blueprint, facts), keeping=keeping, rolling=rolling
            )
            wanted["spec"] |= restarts.update_strategy(live)
            if facts.pod_objection and facts.pod is None:
                wanted["metadata"]["annotations"][trial.REFUSED_ANNOTATION] = "true"
            self._note_stateful_set(await self.inventory.put(kinds.STATEFUL_SET, wanted))

    async def _try_pod(
        self, blueprint: Blueprint, live: Json, rollout: Rollout, *, is_edited: bool
    ) -> bool:
        """Says whether the next pod could be made. It is tried only if one is due or missing."""
        facts = self._facts
        if restarts.pod_must_stay(blueprint.spec, facts):
            return True  # until the reshard has ended
        if is_edited or rollout.wants(blueprint.spec, facts):
            template = blueprint.stateful_set(())["spec"]["template"]
        elif facts.pod is None and pod_state.is_observed(live):
            template = live["spec"]["template"]
        else:
            return True
        try:
            objection = await trial.objection(
                self._cluster, blueprint.names, live, template, replacing=facts.pod
            )
        except Unavailable as error:  # a webhook for pods that is down need not end the pass
            facts.waits.append(Note.of_unavailable(error))
            return False
        if objection and facts.pod and not is_edited:  # the store is as its spec says
            held = {"reason": WarningReason.ROLLOUT_HELD}
            facts.warnings.append(objection.model_copy(update=held))
            facts.must_poll = True
        else:
            facts.pod_objection = objection
        return objection is None

    def _note_stateful_set(self, live: Json | None) -> None:
        self._facts.stateful_set = live
        self._facts.is_outdated = live is not None and self._fitted_blueprint().is_outdated(live)

    def _fitted_blueprint(self) -> Blueprint:
        with_router = capabilities.needs_router(self._blueprint, self._facts)
        if with_router != self._blueprint.with_router:
            self._blueprint = dataclasses.replace(self._blueprint, with_router=with_router)
        return self._blueprint

    def _must_keep_pod(self) -> bool:
        if self.inventory.claim and "deletionTimestamp" in self.inventory.claim["metadata"]:
            return True  # the pod is all that keeps the data from being deleted
        if must_stay := restarts.pod_must_stay(self._blueprint.spec, self._facts):
            self._facts.waits.append(restarts.after_reshard("The pod gets its new settings"))
        return must_stay
