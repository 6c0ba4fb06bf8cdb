from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description: A kubeconfig's path, or its content as a dictionary. By default E(KUBECONFIG), then C(~/.kube/config).
    type: raw
  context:
    description: A context of the kubeconfig.
    type: str
  host:
    description: The API server's URL.
    type: str
  api_key:
    description: A bearer token.
    type: str
  username:
    description: A user name for basic authentication.
    type: str
  password:
    description: The password for O(username).
    type: str
  validate_certs:
    description: Whether to verify the API server's certificate.
    type: bool
    aliases: [verify_ssl]
  ca_cert:
    description: The CA certificate to verify it with.
    type: path
    aliases: [ssl_ca_cert]
  client_cert:
    description: A client certificate.
    type: path
    aliases: [cert_file]
  client_key:
    description: The key of O(client_cert).
    type: path
    aliases: [key_file]
  proxy:
    description: An http, https or socks5 proxy's URL. By default the kubeconfig's, then E(HTTPS_PROXY).
    type: str
  no_proxy:
    description: Hosts that do not go through O(proxy), separated by commas.
    type: str
  impersonate_user:
    description: A user to act as.
    type: str
  impersonate_groups:
    description: Groups to act as.
    type: list
    elements: str
attributes:
  check_mode:
    description: Can say what it would change without changing it.
    support: full
requirements:
  - kubernetes >= 31, on the control node
notes:
  - Runs on the control node, so it needs no C(delegate_to).
  - The connection options are those of C(kubernetes.core), and so are their variables, such as E(K8S_AUTH_HOST).
    C(module_defaults) can set them for C(group/ttfleet.tenstorrent.k8s).
"""

    PRESENCE = r"""
options:
  require_presence_label:
    description:
      - Select only nodes labelled C(feature.node.kubernetes.io/pci-1200_1e52.present=true).
      - On by default, unless E(REQUIRE_TT_PCI_LABEL) is V(false).
    type: bool
"""

    DRAIN = r"""
options:
  deploy_gates:
    description:
      - Labels that are V(false) while the node is cordoned, and put back as they were afterwards.
        A DaemonSet whose node affinity names one is waited for.
      - By default E(DRIVER_DEPLOY_GATES), then V(tenstorrent.com/deploy.tt-telemetry).
    type: list
    elements: str
  operator_namespace:
    description:
      - Pods in this namespace are never evicted.
      - By default E(OPERATOR_NAMESPACE), then where the chart's pods are, then V(tt-k8s-driver-manager-system).
    type: str
"""
