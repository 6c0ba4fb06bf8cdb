---
# Every scenario runs on a lab of its own.
prerun: false
ansible:
  env:
    ANSIBLE_INVENTORY_UNPARSED_WARNING: "false"
    KUBECONFIG: ${MOLECULE_EPHEMERAL_DIRECTORY}/lab/kubeconfig
    TTFLEET_MIRROR: ${MOLECULE_EPHEMERAL_DIRECTORY}/lab/mirror
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_EPHEMERAL_DIRECTORY}/lab/inventory.yml
  playbooks:
    create: ../_shared/create.yml
    destroy: ../_shared/destroy.yml
    verify: ../_shared/verify.yml
scenario:
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
