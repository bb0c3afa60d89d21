"""What the tracing formats share. Each of them turns its records into `spans.Span`s, and `spans` does the rest."""
