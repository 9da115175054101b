"""The token store, and the data sources that turn it into batches for a stage."""
