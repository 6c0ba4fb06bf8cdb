"""The ledger: the one record that all runs share, which the manual calls the slot record."""
