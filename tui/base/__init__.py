"""Errors, text, files and child processes. Every other package may import these."""
