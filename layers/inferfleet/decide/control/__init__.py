"""The control plane's decision, which runs in the home region. Start at `plan`."""
