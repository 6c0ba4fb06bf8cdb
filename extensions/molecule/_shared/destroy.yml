---
- name: Destroy
  hosts: localhost
  gather_facts: false
  vars:
    lab: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/lab"
  tasks:
    - name: Stop the lab
      ansible.builtin.command:
        argv: [ttfleet, lab, down, "{{ lab }}"]
        removes: "{{ lab }}/.ttfleet-lab"

    - name: Remove its files
      ansible.builtin.file:
        path: "{{ lab }}"
        state: absent
