"""Speculative decoding: prefill, draft, verify and rollback. Start at `decoder.py`."""
