---
# Your own tasks inside a policy's budget and drain:
#   ansible-playbook maintenance.yml -e policy=fleet.yml -e 'command="apt-get -y install tenstorrent-tools"'
- name: Plan
  hosts: all
  gather_facts: false
  strategy: linear
  become: true
  any_errors_fatal: true
  tasks:
    - name: Load the policy  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: load
        policy: "{{ policy }}"
        maintenance: true

    - name: Read the hosts
      ttfleet.tenstorrent.rollout:
        step: observe

    - name: Fix the order  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: plan

- name: Take turns
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  tasks:
    - name: Wait for a slot and a drained node
      ttfleet.tenstorrent.rollout:
        step: acquire
      register: turn

    - name: Do the work
      block:
        - name: Run the command
          when: turn.granted
          ansible.builtin.command: "{{ command }}"
          changed_when: true

        - name: Return the node to service
          ttfleet.tenstorrent.rollout:
            step: release
      rescue:
        - name: Report the failure, and return the node if it is healthy
          ttfleet.tenstorrent.rollout:
            step: release
            failure: "{{ ansible_failed_result }}"

- name: Report
  hosts: all
  gather_facts: false
  strategy: linear
  tasks:
    - name: Print the results  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: close
      register: closed
      failed_when: closed.hosts | selectattr('result', 'eq', 'Failed') is truthy
