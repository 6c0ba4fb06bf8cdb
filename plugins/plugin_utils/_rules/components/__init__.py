"""One class for each kind of work. `policy/component.py` says what such a class answers."""
