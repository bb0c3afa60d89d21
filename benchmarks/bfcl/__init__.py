"""The tasks of the Berkeley Function Calling Leaderboard (BFCL), as an environment."""
