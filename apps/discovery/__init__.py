"""Labels nodes: one program reports each node's cards, and another, alone in the right to do so, writes the labels."""
