"""Decompositions by linear algebra alone. They are small, and run on the host."""
