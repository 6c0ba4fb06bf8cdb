---
# ansible-playbook ttfleet.tenstorrent.rollout -e policy=fleet.yml
# The variables are listed in docs/rollouts.md.
- name: Plan the rollout
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  become: true
  any_errors_fatal: true
  tasks:
    - name: Check the policies, the cluster and our rights  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: load
        policy: "{{ policy | default(omit) }}"
        cluster: "{{ ttfleet_cluster | default(omit) }}"
        kubeconfig: "{{ ttfleet_kubeconfig | default(omit) }}"
        context: "{{ ttfleet_context | default(omit) }}"
        state_dir: "{{ ttfleet_state_dir | default(omit) }}"
        retry_failed: "{{ ttfleet_retry_failed | default(omit) }}"
        require_presence_label: "{{ ttfleet_require_presence_label | default(omit) }}"
        deploy_gates: "{{ ttfleet_deploy_gates | default(omit) }}"
        operator_namespace: "{{ ttfleet_operator_namespace | default(omit) }}"
        work_timeout: "{{ ttfleet_work_timeout | default(omit) }}"
        reconnect_timeout: "{{ ttfleet_reconnect_timeout | default(omit) }}"

    - name: Look at the hosts
      ansible.builtin.import_tasks: tasks/observe.yml

    - name: Decide what is due, and in which order  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: plan

- name: Work through the plan
  ansible.builtin.import_playbook: _round.yml

# Those that gave way to a host that dropped out, and those whose policy was edited meanwhile.
- name: Plan for the hosts that are left
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Look for unfinished hosts  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: plan

- name: Work through what is left
  ansible.builtin.import_playbook: _round.yml

- name: Report
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Write the final status  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: close

- name: Name the hosts that failed
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'failed') }}"
  gather_facts: false
  tasks:
    - name: Fail the run
      ansible.builtin.fail:
        msg: "{{ lookup('ttfleet.tenstorrent.rollout_hosts', 'errors')[inventory_hostname] }}"
