---
# ansible-playbook ttfleet.tenstorrent.bringup -e policy=fleet.yml
# A rollout, with all else that a fresh host needs. The variables are listed in docs/reference/hosts.md.
- name: Plan
  ansible.builtin.import_playbook: _open.yml
  vars:
    kmd_install_packages: "{{ bringup_install_packages | default(true) }}"

- name: Set up the hosts
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'selected') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  become: true
  strategy: host_pinned
  tasks:
    - name: Set up the hosts
      block:
        - name: Install the tools and the hugepages
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.bringup
      rescue:
        - name: Record the failure
          ttfleet.tenstorrent.rollout:
            step: prepared
            failure: "{{ ansible_failed_result }}"

- name: Install the driver and the firmware
  ansible.builtin.import_playbook: _work.yml
  vars:
    kmd_install_packages: "{{ bringup_install_packages | default(true) }}"

- name: Check the hosts
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'done') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  become: true
  strategy: host_pinned
  tasks:
    - name: Check the hosts
      when: not ansible_check_mode
      block:
        - name: Check the devices
          ansible.builtin.import_role:
            name: ttfleet.tenstorrent.bringup
            tasks_from: check
      rescue:
        - name: Record the failure
          ttfleet.tenstorrent.rollout:
            step: prepared
            failure: "{{ ansible_failed_result }}"

- name: Report
  ansible.builtin.import_playbook: _close.yml
