"""Measurements for docs/performance.md. Not shipped."""
