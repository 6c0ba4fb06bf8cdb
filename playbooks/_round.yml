---
# Private: one pass over the hosts that the step `plan` has queued.
- name: Prepare the hosts, disturbing nothing
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  vars_files: [vars/role_inputs.yml]
  tasks:
    - name: Prepare
      ansible.builtin.import_tasks: tasks/prepare.yml

- name: Upgrade the hosts, within the budget
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  vars_files: [vars/role_inputs.yml]
  tasks:
    - name: Take a turn
      ansible.builtin.import_tasks: tasks/turn.yml
