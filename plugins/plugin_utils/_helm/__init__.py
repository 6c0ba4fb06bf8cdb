"""The charts that the stack installs, and their releases."""
