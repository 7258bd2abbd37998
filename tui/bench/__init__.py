"""Measuring drafts: the suite, the race and their results."""
