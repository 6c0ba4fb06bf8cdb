"""Simulated hosts. Standard library only and light on imports, because each host command starts it anew."""
