"""The parts of the main screen. Each draws snapshots, and never changes the session."""
