"""A class for each kind of KV cache. A new kind is a module here and a line in `table.py`."""
