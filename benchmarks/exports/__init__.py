"""Whether an exported model is the trained one: under other people's servers, in bfloat16, and at a turn's end."""
