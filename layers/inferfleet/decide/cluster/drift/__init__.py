"""Changes that others made to our objects."""
