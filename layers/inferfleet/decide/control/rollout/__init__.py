"""The roll-out phase: which revision each cluster should run, and at what weight."""
