"""The place phase: which clusters an endpoint runs in, on what hardware, and with how many replicas."""
