"""Whatever guesses ahead, behind one protocol."""
