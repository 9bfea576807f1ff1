# Teaches Argo CD the health of a KiwiStore. Merge it into the ConfigMap that is there:
#
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file health.yaml
data:
  resource.customizations.health.kiwistore.io_KiwiStore: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "The operator has not seen this spec yet."}
    end

    local holding = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "True" then
        holding[condition.type] = condition.reason .. ": " .. condition.message
      end
    end

    if holding.Stalled then
      return {status = "Degraded", message = holding.Stalled}
    elseif holding.Reconciling then
      return {status = "Progressing", message = holding.Reconciling}
    elseif obj.spec.paused then
      return {status = "Suspended", message = "spec.paused is set."}
    elseif obj.spec.stopped then
      return {status = "Suspended", message = "spec.stopped is set."}
    elseif holding.Ready then
      -- Also while a plan awaits approval: a sync that waited for it would keep out the commit
      -- that approves it.
      return {status = "Healthy", message = holding.Resharding or holding.Ready}
    end
    return {status = "Progressing", message = "Kiwi is not serving yet."}
