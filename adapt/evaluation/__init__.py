"""The result beside its base, measured on the same text."""
