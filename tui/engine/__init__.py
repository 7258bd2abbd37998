"""Speculative decoding. It sees models through `model.Model` and knows no screen."""
