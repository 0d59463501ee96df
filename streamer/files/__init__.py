"""Logs in Parquet, CSV and JSON files, as tables of events."""
