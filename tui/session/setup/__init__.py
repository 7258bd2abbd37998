"""What a session starts from: the user's files, flags and profile."""
