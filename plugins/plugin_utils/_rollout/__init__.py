"""Carries out the planner's decisions, for all the forked workers of one ansible-playbook."""
