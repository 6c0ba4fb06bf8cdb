"""A plan and a rollout's timeline, rendered for people."""
