---
# Private: `ttfleet plan` and `ttfleet doctor` read the hosts with this.
- name: Look at the hosts
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  strategy: linear
  become: true
  any_errors_fatal: true
  debugger: never
  tasks:
    - name: Look at the hosts
      ansible.builtin.import_tasks: tasks/observe.yml
