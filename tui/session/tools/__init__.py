"""The chat's tools: which are offered to the model, and running its calls."""
