"""Where the ledger is kept: a ConfigMap, a local file, or a file on a host reached by SSH."""
