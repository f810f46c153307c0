"""The Kubernetes objects of an assignment, and the writes that bring them about."""
