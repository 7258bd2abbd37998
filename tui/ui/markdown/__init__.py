"""Markdown as models write it, which is not CommonMark.

That would drop the stars of `2*3*4`, the backslashes of a path and a table's spare cells, and it
reads a whole block again for each token. Here a mark counts only where it is surely meant, and
each line is read once. Only `layout` and `code` know the screen.
"""
