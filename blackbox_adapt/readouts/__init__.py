"""Scores and local features -> classes."""
