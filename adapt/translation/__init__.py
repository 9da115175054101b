"""Translating with a trained model: texts, and files that come back in their own format."""
