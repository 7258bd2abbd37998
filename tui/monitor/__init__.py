"""Readings of the machine. A sensor that fails gives None."""
