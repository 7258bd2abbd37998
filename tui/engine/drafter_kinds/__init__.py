"""The kinds of neural drafter. A new kind is a module here and a line in `table.py`."""
