---
# Repairs a node whose chip has been sick for two minutes. docs/tasks/repair.md explains each field.
apiVersion: ttfleet.io/v1alpha1
kind: RepairPolicy
metadata:
  name: fleet
spec:
  nodeAffinity: {}
  afterSeconds: 120
  actions: [rescan, reset, reloadDriver]  # add reboot and powerCycle if a node may be drained of every pod
  maxUnhealthy: 20%
  upgradePolicy:
    maxParallel: 1
