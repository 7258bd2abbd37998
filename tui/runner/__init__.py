"""What the app and the commands both do."""
