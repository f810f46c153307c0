"""The control stack's functions."""
