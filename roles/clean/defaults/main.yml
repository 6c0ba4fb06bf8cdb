---
# Described in meta/argument_specs.yml.
clean_vendor_too: false
