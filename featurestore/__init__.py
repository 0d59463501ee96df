"""Feast features as of each event, and live click rates."""
