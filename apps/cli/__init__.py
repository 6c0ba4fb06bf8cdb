"""The `ttfleet` command. Its flags and output are public; its Python is not."""
