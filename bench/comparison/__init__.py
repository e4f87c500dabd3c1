"""The parts of bench/compare.py. Only the peers' own modules need more than Python's library."""
