"""The accept phase: what the item asks for."""
