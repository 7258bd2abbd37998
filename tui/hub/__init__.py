"""Getting models from the hub: search, download and conversion."""
