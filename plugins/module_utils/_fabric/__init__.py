"""One model of a host's chips and links. The device services all share it."""
