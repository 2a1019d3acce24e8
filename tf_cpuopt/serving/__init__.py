"""Ahead-of-time optimization, loading, and reports."""
