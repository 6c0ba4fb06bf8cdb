---
# Private: one pass over the hosts that the step `plan` has queued.
# Each play overrules the user's any_errors_fatal and debugger, with which one failure would strand other hosts.
- name: Prepare the hosts, disturbing nothing
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  become: true
  strategy: host_pinned
  vars_files: [vars/role_inputs.yml]
  tasks:
    - name: Prepare
      ansible.builtin.import_tasks: tasks/prepare.yml

- name: Upgrade the hosts, within the budget
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'pinned', 'bystander') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  become: true
  strategy: host_pinned
  vars_files: [vars/role_inputs.yml]
  tasks:
    - name: Take a turn
      ansible.builtin.import_tasks: tasks/turn.yml

- name: Upgrade the groups that have more hosts than there are forks
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'lockstep') }}"
  serial: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'batches') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  become: true
  strategy: linear
  vars_files: [vars/role_inputs.yml]
  tasks:
    - name: Take a turn together
      ansible.builtin.import_tasks: tasks/lockstep.yml

# Ansible skips `rescue` and `always` for a host that goes unreachable in a hook, so that host
# still holds its slot. It comes back only within the play that clears its error.
- name: Settle the hosts that dropped out
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'unsettled', 'bystander') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  strategy: linear
  become: true
  vars_files: [vars/role_inputs.yml]
  tasks:
    - name: Call them back
      ansible.builtin.meta: clear_host_errors

    - name: Finish the turn
      ansible.builtin.import_tasks: tasks/lockstep.yml
