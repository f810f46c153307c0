"""The router as the cluster's functions see it: its objects, its table, and what its pods report."""
