"""The published compatibility table: its pages, its site, `diff` and `explain`. All is made from recorded results."""
