"""The compiled modules, and whether this machine can run them."""
