"""What stands between inferfleet and each cluster's API: EKS's authentication, and the network with its faults."""
