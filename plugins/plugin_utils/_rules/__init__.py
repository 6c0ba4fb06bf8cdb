"""The rules of a rollout, as functions of plain values. No network, no clock and no Ansible."""
