"""The decisions of one cluster's functions: what to apply, and what to report."""
