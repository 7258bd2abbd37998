"""Deciding each round which drafter to run and how many draft tokens to verify."""
