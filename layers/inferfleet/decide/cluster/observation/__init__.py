"""What a cluster reports about one endpoint."""
