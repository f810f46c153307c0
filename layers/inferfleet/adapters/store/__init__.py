"""The endpoints table and the state table."""
