---
# The least that a rollout needs. For a token: kubectl create token ttfleet -n kube-system --duration 24h
apiVersion: v1
kind: ServiceAccount
metadata: {name: ttfleet, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ttfleet-rollout}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # For a reboot. Add get and list for the kinds that your health gates name.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  # If a policy names a Secret, for signing or for a gate, also grant get on it with a Role in its namespace.
  # For validations that are pods, see validation/rbac.yml.
  # For groupBy.
  - {apiGroups: [ttfleet.io], resources: [nodetopologies], verbs: [get]}
  # Optional. With them, other tools see our maintenance, and we see theirs.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [maintenance.nvidia.com, nodemaintenance.medik8s.io], resources: [nodemaintenances], verbs: [list]}
  # Optional. Without it, every pod that has a claim counts as a device pod.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - apiGroups: [driver.tenstorrent.com, firmware.tenstorrent.com, ttfleet.io]
    resources: [tenstorrentdriverpolicies, tenstorrentfirmwarepolicies, maintenancepolicies, repairpolicies]
    verbs: [get, list]
  - apiGroups: [driver.tenstorrent.com, firmware.tenstorrent.com, ttfleet.io]
    resources:
      - tenstorrentdriverpolicies/status
      - tenstorrentfirmwarepolicies/status
      - maintenancepolicies/status
      - repairpolicies/status
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ttfleet-rollout}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ttfleet-rollout}
subjects:
  - {kind: ServiceAccount, name: ttfleet, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ttfleet-slots, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [ttfleet-slots], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ttfleet-slots, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ttfleet-slots}
subjects:
  - {kind: ServiceAccount, name: ttfleet, namespace: kube-system}
