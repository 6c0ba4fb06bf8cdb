---
- name: Create
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Start a lab
      ansible.builtin.command:
        argv: [ttfleet, lab, up, "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/lab", --nodes=1, --bare-hosts=1]
      changed_when: true
