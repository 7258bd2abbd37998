"""Finding, fetching, loading, switching and racing models."""
