"""Attention over a prefix tree, with one kernel for each kind of device and layer."""
