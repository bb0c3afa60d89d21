"""From sessions to token ids, through the chat template, and the cache that keeps them."""
