"""What is stored in the state table, and its migrations."""
