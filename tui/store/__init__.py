"""What draftdeck keeps on disk."""
