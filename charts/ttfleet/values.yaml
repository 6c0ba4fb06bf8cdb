---
# Each value may also stand under the key `tt-k8s-driver-manager`, as in the vendor's umbrella chart. There it wins.
# A new key also needs its line in files/keys.yaml.

# Where `make push REGISTRY=...` put the images. It goes before each repository, in place of the repository's own host.
registry: ""
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""

# Show what a rollout would do. The controller then has no right to write.
observeOnly: false
# Let the controller delete the ttdrv-* DaemonSets that the vendor's operator leaves behind.
replaceVendor: true

# Replaces every default download location. Give at most one.
mirror:
  url: ""
  volume: {}  # a volume source, such as {nfs: {server: files, path: /tt}}

# The certificate authorities for downloads, from a ConfigMap in the release's namespace.
trustedCA:
  configMap: ""
  key: ca.crt

# A webhook for start, halt, stall, failure and completion. Its URL is in a Secret in the release's namespace.
notifications:
  secret: ""
  key: url
  format: auto  # json or slack; auto tells Slack by its URL

# The controller may get and list these too, for the policies' health gates.
healthGates:
  rules: []  # as in {apiGroups: [ceph.rook.io], resources: [cephclusters]}

controller:
  # The agent and the hooks run this image too. An empty tag means the chart's appVersion.
  image:
    repository: ttfleet
    tag: ""
    pullPolicy: IfNotPresent
  replicas: 1
  leaderElection: false  # the Lease is used either way
  # Manage only nodes with the label feature.node.kubernetes.io/pci-1200_1e52.present=true.
  requireTenstorrentLabel: "true"
  # Node labels that are "false" during a drain, so that DaemonSets which honour them leave. [] means none.
  deployGates:
    - tenstorrent.com/deploy.tt-telemetry
  extraArgs: []
  extraEnv: []  # the proxy variables reach node Jobs too
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 768Mi}
  nodeSelector: {}
  tolerations: []
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: feature.node.kubernetes.io/pci-1200_1e52.present, operator: DoesNotExist}

# Reports what each node runs, so that drift and reboots are seen without a Job.
agent:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 100Mi}
    limits: {memory: 192Mi}
  nodeSelector: {}
  tolerations:
    - operator: Exists

# The images of the node Jobs. tools.image, if given, replaces both.
driver:
  image:
    repository: ttfleet-node
    tag: ""
    pullPolicy: IfNotPresent
flasher:
  image:
    repository: ttfleet-node
    tag: ""
    pullPolicy: IfNotPresent
tools:
  image: null

# The pods of the node Jobs.
node:
  hostRoot: /  # for the agent too
  commandPrefix: []  # the words before each command that runs on the host
  resources: {}  # beware of a memory limit: it can kill a flash
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

metrics:
  port: 8080
  service:
    enabled: true
  serviceMonitor:
    enabled: false
    interval: 30s
    scrapeTimeout: 10s
    additionalLabels: {}
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
    additionalLabels: {}

# The device services, under the keys of the vendor's umbrella chart. files/keys.yaml has those for their pods.
node-feature-discovery:
  enabled: true  # ttfleet's own discovery sets the presence label, on nodes where NFD itself does not run
  alwaysLabel: false
tt-feature-discovery:
  enabled: true
tt-telemetry:
  enabled: true
  port: 8080
  collector:
    enabled: false
    intervalSeconds: 60
  podMonitor:
    enabled: false
    namespace: ""
    interval: 30s
    additionalLabels: {}
  prometheusRule:
    enabled: false
    additionalLabels: {}
  dashboard:
    enabled: false
tt-fabric-manager:
  enabled: true
  fullnameOverride: tt-fabric-manager
  clusterDescriptors: {}  # a volume source with NODE.yaml, such as {configMap: {name: descriptors}}
  discoverWhileInUse: false
tt-dra-driver:
  enabled: true
  kubeletPlugin:
    kubeletDir: /var/lib/kubelet
    cdiRoot: /var/run/cdi
    resetOnRelease: false

# For all of them.
devices:
  factoryDescriptor:
    volume: {}
    path: ""
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  tolerations:
    - operator: Exists

# Wires up the ranks of Jobs and JobSets that have the label kubepmix.dev/enabled=true.
kubepmix:
  enabled: true
  lingerSeconds: 2592000  # for how long a pod that is replaced may stay for its running jobs
  certManager:
    enabled: false  # it makes and renews a certificate of its own
    issuerRef: {}
  networkPolicy:
    enabled: true
    namespaceSelector: {}
    nodeCIDRs: []  # for ranks with hostNetwork
  resources:
    requests: {cpu: 10m, memory: 128Mi}
