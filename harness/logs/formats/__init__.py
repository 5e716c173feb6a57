"""One reader for each format. Each gives a Log, or None for content that is not its own."""
