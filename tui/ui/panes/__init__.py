"""The parts of the main screen. Each draws the workspace, and changes nothing in it."""
