"""The rollout as the controller runs it: one process for the whole fleet, fed by watches, with Jobs for host work."""
