---
# ansible-playbook ttfleet.tenstorrent.slurm_checks
# docs/tasks/slurm.md says what to add to slurm.conf afterwards.
- name: Keep Slurm's jobs off sick chips
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  gather_facts: false
  become: true
  strategy: linear
  tasks:
    - name: Check the variables  # noqa: run-once[task]
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: check

    - name: Install the prolog and the health check
      ttfleet.tenstorrent.slurm_checks:
        accepted: "{{ ttfleet_accepted_chips | default([]) }}"
