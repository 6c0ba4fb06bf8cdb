"""The rollout as ansible-playbook runs it: a forked worker for each task of each host."""
