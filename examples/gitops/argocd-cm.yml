---
# Health checks for ttfleet's policies. This is a patch: applying it as a whole ConfigMap could drop your other settings.
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file examples/gitops/argocd-cm.yml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.driver.tenstorrent.com_TenstorrentDriverPolicy: &check |
    -- Argo CD gives this script neither `string` nor `math`.
    local status = obj.status or {}
    local nodes = status.nodes or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, stalled = conditions.Ready or {}, conditions.Stalled or {}

    local function verdict(health, reason, message)
      if reason and message then
        message = reason .. ": " .. message
      end
      return {status = health, message = message or reason or "no controller or playbook has reported on it"}
    end

    local function about(health, node)
      local detail = node.message and (": " .. node.message) or ""
      return verdict(health, node.reason or node.state, node.name .. detail .. " (" .. (ready.message or "") .. ")")
    end

    -- These two are about the controller, so they hold for any generation of the policy.
    local standingDown = conditions.StandingDown or {}
    if standingDown.status == "True" then
      return verdict("Degraded", standingDown.reason, standingDown.message)
    end
    if stalled.status == "True" and stalled.observedGeneration == nil then
      return verdict("Degraded", stalled.reason, stalled.message)
    end

    if status.observedGeneration ~= obj.metadata.generation then
      return verdict("Progressing", nil, "no controller or playbook has seen its last change")
    end
    if stalled.status == "True" then
      return verdict("Degraded", stalled.reason, stalled.message)
    end
    -- A failure is no stall while other nodes finish their turns.
    for _, node in ipairs(nodes) do
      if node.state == "Failed" or node.state == "UnloadFailed" then
        return about("Degraded", node)
      end
    end
    if ready.status == "True" then
      return verdict("Healthy", ready.reason, ready.message)
    end

    -- While Stalled is False, its reason says what the rollout waits for.
    local held = {Paused = true, AutoUpgradeDisabled = true, OutsideWindow = true}
    if held[stalled.reason] or stalled.reason == "Released" or stalled.reason == "NoDevice" then
      return verdict("Suspended", stalled.reason, stalled.message)
    end
    if stalled.reason == "WaitingForCanary" then
      for _, node in ipairs(nodes) do
        if held[node.reason] then
          return about("Suspended", node)
        end
      end
    end
    if stalled.reason and stalled.reason ~= "Moving" then
      return verdict("Progressing", stalled.reason, stalled.message)
    end
    return verdict("Progressing", ready.reason, ready.message)
  resource.customizations.health.firmware.tenstorrent.com_TenstorrentFirmwarePolicy: *check
  resource.customizations.health.ttfleet.io_MaintenancePolicy: *check
  resource.customizations.health.ttfleet.io_RepairPolicy: *check
