"""`task=rollouts`: have a model play tasks, and compare it with a baseline."""
