"""The result as others meet it: its card and licence, the report page, the Hub and GGUF."""
