"""One model of a host's chips and links, and of the mesh that hosts form. The device services all share it."""
