---
requires_ansible: ">=2.19.0"
action_groups:
  k8s:
    - drain
    - node_state
    - policy_match
    - rollout
