"""Checks of a revision's answers: the Job that runs them, and what its end means. docs/checks.md has the method."""
