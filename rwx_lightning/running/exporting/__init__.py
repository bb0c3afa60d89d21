"""From a checkpoint to a folder that a server opens. `writing.py` has the steps."""
