"""Carries out the planner's steps, for the playbook and for the controller alike."""
