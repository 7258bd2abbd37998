"""A streaming renderer for Markdown as models write it, which is not CommonMark.

A CommonMark parser would drop the stars of `2*3*4`, the backslashes of a path and a table's extra
cells, and would parse a whole block again for each token. Here a character counts as markup only
where that is clearly intended, and each line is parsed once. Only `layout` and `code` deal with
drawing.
"""
