"""The report phase: status and events."""
