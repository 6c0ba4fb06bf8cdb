---
# The same as peer.yml, with ttfleet's slots and drain. Like the peer, it reads no host.
- name: Plan
  hosts: all
  gather_facts: false
  tasks:
    - name: Load
      run_once: true  # noqa: run-once[task]
      ttfleet.tenstorrent.rollout: {step: load, policy: "{{ policy }}", maintenance: true, read_hosts: false}

    - name: Order them
      run_once: true  # noqa: run-once[task]
      ttfleet.tenstorrent.rollout: {step: plan}

- name: Take turns
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  gather_facts: false
  strategy: host_pinned
  tasks:
    - name: Drain
      ttfleet.tenstorrent.rollout: {step: acquire}

    - name: Work
      tags: work
      changed_when: true
      ansible.builtin.command: sleep {{ seconds[inventory_hostname] }}

    - name: Uncordon
      ttfleet.tenstorrent.rollout: {step: release}

- name: Report
  hosts: all[0]
  gather_facts: false
  tasks:
    - name: Close
      ttfleet.tenstorrent.rollout: {step: close}
