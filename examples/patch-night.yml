---
# Installs the updates on each node, once, and reboots those that need it. See docs/tasks/maintenance.md.
apiVersion: ttfleet.io/v1alpha1
kind: MaintenancePolicy
metadata:
  name: patches
spec:
  nodeAffinity: {}
  id: patches-2027-01  # change it for the next round
  command:
    - sh
    - -ec
    - |
      export DEBIAN_FRONTEND=noninteractive
      dpkg --configure --pending --force-confold
      apt-get update
      apt-get --yes -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold dist-upgrade
  reboot: IfRequired
  allNodes: true
  upgradePolicy:
    maxParallel: 2
    canary: {nodes: 1}
