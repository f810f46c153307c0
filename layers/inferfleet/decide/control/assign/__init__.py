"""The assign phase: what each cluster is told to run next."""
