"""Have a local model write text, and read the tool calls in it."""
