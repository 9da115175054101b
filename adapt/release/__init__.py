"""The result with its card, on the Hub."""
