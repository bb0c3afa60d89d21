"""What every objective shares: per-token costs, the chunked head and the training step."""
