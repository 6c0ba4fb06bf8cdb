"""What runs on a host. Standard library only, Python 3.8 and later."""
