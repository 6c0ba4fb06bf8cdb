---
# ttfleet under Flux 2.6 or later. Replace registry.example.com/tt with what you gave `make push REGISTRY=...`.
apiVersion: v1
kind: Namespace
metadata:
  name: ttfleet-system
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the node Jobs, and the agent's host mounts
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled  # deleting the namespace would kill a running flash
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: ttfleet, namespace: ttfleet-system}
spec:
  interval: 1h
  url: oci://registry.example.com/tt/charts/ttfleet
  ref: {tag: 0.1.0}
  layerSelector:
    mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip
    operation: copy
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: ttfleet, namespace: ttfleet-system}
spec:
  interval: 1h
  chartRef: {kind: OCIRepository, name: ttfleet}
  # Leave the hooks on: one installs the CRDs, and the others lift the cordons before the controller is stopped.
  timeout: 1h  # they wait for a flash
  # Helm's wait wants each DaemonSet's pod on every node, so one node that is down would fail the release.
  install:
    disableWait: true
  upgrade:
    disableWait: true
    remediation: {retries: 2}
  rollback:
    disableWait: true
  values:
    observeOnly: false  # true shows what a rollout would do, and does nothing
