"""What a message is made of: its parts, the deltas that stream them, and its statistics."""
