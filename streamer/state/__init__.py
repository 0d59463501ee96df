"""What is stored: snapshots and versions."""
