"""Stored bytes to decoded variables, whatever they describe."""
