"""Finding, judging, fetching and converting model files."""
