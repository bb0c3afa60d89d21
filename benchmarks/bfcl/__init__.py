"""BFCL, the Berkeley Function Calling Leaderboard's tasks, as an environment. Its package has the data and the checkers."""
