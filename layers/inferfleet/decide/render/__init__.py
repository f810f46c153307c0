"""From a spec to a pod template, and whether an item is admitted. Both programs use this."""
