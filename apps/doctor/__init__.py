"""`ttfleet doctor` and `ttfleet must-gather`: what is wrong with a fleet, and all there is to see of it."""
