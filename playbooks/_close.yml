---
# Private: the final status, the table and the exit code.
- name: Report
  hosts: "{{ ttfleet_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  strategy: linear
  tasks:
    - name: Write the final status  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: close
      register: _closed

    - name: Hand the results on  # noqa: run-once[task]
      run_once: true
      ansible.builtin.set_stats:
        data: "{{ _closed.stats }}"
        aggregate: false

- name: Name the hosts that failed
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'failed') }}"
  gather_facts: false
  any_errors_fatal: false
  debugger: never
  strategy: linear
  tasks:
    - name: Fail the run
      ansible.builtin.fail:
        msg: "{{ lookup('ttfleet.tenstorrent.rollout_hosts', 'errors')[inventory_hostname] }}"
