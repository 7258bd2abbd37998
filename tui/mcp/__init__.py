"""Tools from MCP servers: their declarations, their processes and their results."""
