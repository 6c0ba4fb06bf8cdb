---
# Described in meta/argument_specs.yml. None has a default.
{}
