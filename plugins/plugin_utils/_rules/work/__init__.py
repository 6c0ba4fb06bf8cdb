"""What work a node needs, and what holds it back: a pause, a halt or the host itself."""
