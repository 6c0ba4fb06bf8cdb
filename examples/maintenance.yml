---
# Your own tasks inside a policy's budget and drain, and between the hosts' drain and resume hooks:
#   ansible-playbook maintenance.yml -e policy=fleet.yml -e 'command="apt-get -y install tenstorrent-tools"'
- name: Plan
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  strategy: linear
  become: true
  any_errors_fatal: true
  debugger: never
  tasks:
    - name: Load the policy  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: load
        policy: "{{ policy }}"
        maintenance: true

    - name: Read the hosts
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.turn
        tasks_from: observe

    - name: Fix the order  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: plan

- name: Prepare
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  gather_facts: false
  become: true
  any_errors_fatal: false
  debugger: never
  tasks:
    - name: Try what can fail before the cordon
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.turn
        tasks_from: prepare

- name: Take turns
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue', 'bystander') }}"
  gather_facts: false
  become: true
  strategy: host_pinned
  any_errors_fatal: false
  debugger: never
  vars:
    turn: "{{ ansible_facts.ttfleet_turn }}"
  tasks:
    - name: Wait for a slot and a drained host
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.turn
        rolespec_validate: false  # a task before this one would let hosts overtake each other

    - name: Do the work
      when: turn.granted
      block:
        # To reboot, use ttfleet.tenstorrent.reboot or ansible.builtin.reboot, which wait for the host.
        - name: Run the command
          ansible.builtin.command: "{{ command }}"
          changed_when: true

        - name: Report the work
          ttfleet.tenstorrent.rollout:
            step: report
      rescue:
        - name: Report the failure
          ttfleet.tenstorrent.rollout:
            step: report
            failure: "{{ ansible_failed_result }}"

    - name: Return the host to service, if it is healthy
      ansible.builtin.import_role:
        name: ttfleet.tenstorrent.turn
        tasks_from: release

- name: Report
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  strategy: linear
  debugger: never
  tasks:
    - name: Print the results  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: close

- name: Name the hosts that failed
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'failed') }}"
  gather_facts: false
  debugger: never
  tasks:
    - name: Fail the run
      ansible.builtin.fail:
        msg: "{{ lookup('ttfleet.tenstorrent.rollout_hosts', 'errors')[inventory_hostname] }}"
