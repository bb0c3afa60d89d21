"""Side-by-side timings against TRL. See docs/speed.md."""
