"""From an endpoint's load to its replica count in one cluster."""
