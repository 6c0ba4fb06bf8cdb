---
# The keys that the chart takes. The manifests are given no others, and the notes name every other key that is set.

# Each with all that stands under it.
values:
  - enabled
  - registry
  - imagePullSecrets
  - nameOverride
  - fullnameOverride
  - observeOnly
  - replaceVendor
  - mirror
  - trustedCA
  - notifications
  - healthGates
  - controller
  - agent
  - driver
  - flasher
  - tools
  - node
  - metrics
  - devices
  - vfioManager.enabled
  - vfioManager.hotplugStub.enabled
  - node-feature-discovery.enabled
  - node-feature-discovery.alwaysLabel
  - tt-feature-discovery.enabled
  - tt-telemetry.enabled
  - tt-telemetry.port
  - tt-telemetry.collector
  - tt-telemetry.podMonitor.enabled
  - tt-telemetry.podMonitor.namespace
  - tt-telemetry.podMonitor.interval
  - tt-telemetry.podMonitor.additionalLabels
  - tt-telemetry.prometheusRule
  - tt-telemetry.dashboard
  - tt-fabric-manager.enabled
  - tt-fabric-manager.fullnameOverride
  - tt-fabric-manager.clusterDescriptors
  - tt-fabric-manager.discoverWhileInUse
  - tt-fabric-manager.scaleoutConfigsImage
  - tt-fabric-manager.scaleoutConfigsHostPath
  - tt-fabric-manager.controller.factorySystemDescriptorSearchPath
  - tt-dra-driver.enabled
  - tt-dra-driver.kubeletPlugin.kubeletDir
  - tt-dra-driver.kubeletPlugin.kubeletPluginsDirectoryPath
  - tt-dra-driver.kubeletPlugin.kubeletRegistrarDirectoryPath
  - tt-dra-driver.kubeletPlugin.cdiRoot
  - tt-dra-driver.kubeletPlugin.resetOnRelease
  - tt-dra-driver.kubeletPlugin.fabricManagerAgentAddress
  - kubepmix.enabled
  - kubepmix.lingerSeconds
  - kubepmix.certManager
  - kubepmix.networkPolicy

# By component, the sections with the settings of its pod. The first that has a setting gives it.
pods:
  discovery: [tt-feature-discovery, node-feature-discovery.worker]
  telemetry: [tt-telemetry.daemonset, tt-telemetry]
  collector: [tt-telemetry.daemonset, tt-telemetry]
  fabric: [tt-fabric-manager.agent]
  labeller: [tt-fabric-manager.controller]
  dra: [tt-dra-driver.kubeletPlugin.containers.plugin, tt-dra-driver.kubeletPlugin]
  pmix: [kubepmix]
podSettings:
  - nodeSelector
  - affinity
  - tolerations
  - priorityClassName
  - resources
  - securityContext
  - podSecurityContext
  - podAnnotations
  - podLabels
  - updateStrategy
