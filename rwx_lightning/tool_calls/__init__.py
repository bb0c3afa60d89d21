"""Tool calls: reading them out of text, checking them against their schemas, and saying whose fault a failure was."""
