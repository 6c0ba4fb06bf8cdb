"""When a node may take a slot: the budget, the queue's order, canaries, windows and health gates."""
