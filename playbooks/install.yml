---
# ansible-playbook ttfleet.tenstorrent.install -e ttfleet_values=values.yml
# The variables are listed in docs/tasks/chart.md.
- name: Install the stack
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts', 'localhost') }}"
  gather_facts: false
  tasks:
    - name: Install ttfleet, and what it works with
      ttfleet.tenstorrent.stack:
        values: "{{ ttfleet_values | default(omit) }}"
        chart: "{{ ttfleet_chart | default(omit) }}"
        release: "{{ ttfleet_release | default(omit) }}"
        namespace: "{{ ttfleet_operator_namespace | default(omit) }}"
        jobset: "{{ ttfleet_jobset | default(omit) }}"
        nfd: "{{ ttfleet_nfd | default(omit) }}"
        timeout: "{{ ttfleet_install_timeout | default(omit) }}"
        kubeconfig: "{{ ttfleet_kubeconfig | default(omit) }}"
        context: "{{ ttfleet_context | default(omit) }}"
