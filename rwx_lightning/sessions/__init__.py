"""The session format, and the small facts that can be read off one session. No torch here."""
