"""The model code that several steps share: loading, devices, and the packed forward pass."""
