"""Tasks, and the environments in which a model plays them. Each session's environment runs in a process of its own."""
