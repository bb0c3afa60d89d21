"""Recorded sessions: their schema, their reader, and what is learned from each turn. No torch here."""
