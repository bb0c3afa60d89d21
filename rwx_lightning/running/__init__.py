"""What the `train` command adds around the two modules: settings, the run folder, loggers and the terminal."""
