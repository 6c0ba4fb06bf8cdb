"""`ttfleet mirror`: collects all that an install with no internet needs."""
