"""What is learned from a session: which turns are imitated or corrected, and which sessions are preference pairs."""
