"""Tool calls: each family's notation, and the parser and the grammar that are made from it."""
