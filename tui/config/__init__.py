"""The declaration of every setting, and the merging of config, profile and flags."""
