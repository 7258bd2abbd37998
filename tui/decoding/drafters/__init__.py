"""Everything that proposes draft tokens, behind the protocol in `protocol.py`."""
