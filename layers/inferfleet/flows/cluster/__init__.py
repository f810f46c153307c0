"""A cluster stack's functions."""
