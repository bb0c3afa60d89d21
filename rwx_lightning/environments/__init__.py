"""Tasks, and the environments in which a model plays them. Each session has a process of its own."""
