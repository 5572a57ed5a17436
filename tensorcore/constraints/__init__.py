"""Constraints on factors."""
