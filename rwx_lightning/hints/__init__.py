"""Judge a hint by what the teacher does once it has read it."""
