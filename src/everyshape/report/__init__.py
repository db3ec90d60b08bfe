"""Results to terminal text, Markdown and HTML."""
