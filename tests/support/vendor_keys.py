"""The keys of the vendor's umbrella chart and of its device services' charts, each with a value that can be traced.

The charts of the fabric manager and of telemetry are not public, so theirs are those of the manuals, and the usual ones
for a pod. `test_chart.py` has the driver manager's.
"""

import zlib

_IMAGE = "image.repository image.tag image.pullPolicy imagePullSecrets nameOverride fullnameOverride"
_POD = "nodeSelector affinity tolerations priorityClassName resources podAnnotations podLabels updateStrategy"
_SECURITY = "securityContext podSecurityContext"
_SECTIONS = {
    "global": "imageRegistry",
    "jobset": "enabled controller.replicas",
    "kubepmix": "namespace",
    "node-feature-discovery": "imagePullSecrets master.tolerations",
    "node-feature-discovery.worker": "config.core.featureSources config.core.labelSources",
    "tt-k8s-driver-manager.vfioManager": "image.repository devices bindInterval nodeSelector stateDir",
    "tt-feature-discovery": f"""{_IMAGE} {_POD} {_SECURITY} interval logLevel extraArgs extraEnv hostPaths.sys
        hostPaths.nfdFeaturesDir fabricManager.address fabricManager.cacheTTL fabricManager.maxStale""",
    "tt-telemetry": f"""{_IMAGE} namespace aggregateSources aggregator.enabled systemDescriptors
        config.fabric_manager_address""",
    "tt-telemetry.daemonset": f"{_POD} {_SECURITY}",
    "tt-fabric-manager": f"""{_IMAGE} serviceAccount.create serviceAccount.name scaleoutConfigsHostPath
        scaleoutConfigsImage fabric_manager_config.groups ingress.enabled ingress.host""",
    "tt-fabric-manager.agent": f"{_POD} {_SECURITY}",
    "tt-fabric-manager.controller": f"{_POD} {_SECURITY} factorySystemDescriptorSearchPath",
    "tt-dra-driver": f"""{_IMAGE} namespaceOverride selectorLabelsOverride deviceProfile driverName
        serviceAccount.create serviceAccount.annotations serviceAccount.name aKeyOfTomorrow""",
    "tt-dra-driver.kubeletPlugin": """fabricManagerAgentAddress priorityClassName updateStrategy podAnnotations
        podSecurityContext nodeSelector tolerations affinity kubeletRegistrarDirectoryPath kubeletPluginsDirectoryPath
        containers.plugin.securityContext containers.plugin.resources containers.plugin.healthcheckPort""",
}
KEYS = [f"{section}.{name}" for section, names in _SECTIONS.items() for name in names.split()]


def mark(key):
    """What its value has, and no other's."""
    return str(10**8 + zlib.crc32(key.encode()) % 10**8)


def values():
    whole = {}
    for key in KEYS:
        *sections, name = key.split(".")
        place = whole
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = _value(name, mark(key))
    return whole


def _value(name, number):
    text = f"m{number}"
    term = {"matchExpressions": [{"key": text, "operator": "Exists"}]}
    shapes = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "tolerations": [{"key": text, "operator": "Exists"}],
        "resources": {"requests": {"memory": number}},
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": int(number)}},
        "imagePullSecrets": [{"name": text}],
        **{one: {"runAsGroup": int(number)} for one in _SECURITY.split()},
        **{one: {"label": text} for one in ("nodeSelector", "podAnnotations", "podLabels")},
    }
    return shapes.get(name, f"/{text}" if name.endswith("Path") else text)
