"""Several processes: starting them, what they say to one another, and FSDP2."""
