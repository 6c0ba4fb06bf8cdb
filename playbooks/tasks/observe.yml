---
- name: Check the policies, the cluster and our rights  # noqa: run-once[task]
  run_once: true
  ttfleet.tenstorrent.rollout:
    step: load
    policy: "{{ policy | default(omit) }}"
    policy_text: "{{ policy_text | default(omit) }}"
    approval: "{{ ttfleet_approval | default(omit) }}"
    require_approval: "{{ ttfleet_require_approval | default(omit) }}"
    cluster: "{{ ttfleet_cluster | default(omit) }}"
    kubeconfig: "{{ ttfleet_kubeconfig | default(omit) }}"
    context: "{{ ttfleet_context | default(omit) }}"
    state_dir: "{{ ttfleet_state_dir | default(omit) }}"
    diagnose: "{{ _ttfleet_diagnose | default(omit) }}"
    coordination_host: "{{ ttfleet_coordination_host | default(omit) }}"
    coordination_ssh_args: "{{ ttfleet_coordination_ssh_args | default(omit) }}"
    retry_failed: "{{ ttfleet_retry_failed | default(omit) }}"
    require_presence_label: "{{ ttfleet_require_presence_label | default(omit) }}"
    deploy_gates: "{{ ttfleet_deploy_gates | default(omit) }}"
    operator_namespace: "{{ ttfleet_operator_namespace | default(omit) }}"
    work_timeout: "{{ ttfleet_work_timeout | default(omit) }}"
    reconnect_timeout: "{{ ttfleet_reconnect_timeout | default(omit) }}"
    gate_timeout: "{{ ttfleet_gate_timeout | default(omit) }}"
    webhook_url: "{{ ttfleet_webhook_url | default(omit) }}"
    webhook_format: "{{ ttfleet_webhook_format | default(omit) }}"
    report: "{{ ttfleet_report | default(omit) }}"

- name: Read the host
  ttfleet.tenstorrent.rollout:
    step: observe
    hooks: "{{ ttfleet_drain_tasks is defined or ttfleet_services | default([]) | length > 0 }}"

# A hook that does not parse ends the whole playbook, which must not happen with a node drained.
- name: Parse the hooks without running them
  when: ttfleet_drain_tasks is defined or ttfleet_resume_tasks is defined
  loop: "{{ [ttfleet_drain_tasks | default(''), ttfleet_resume_tasks | default('')] | select }}"
  ansible.builtin.include_tasks:
    file: "{{ item | realpath }}"
    apply:
      when: false
