"""The DRA driver tenstorrent.com."""
