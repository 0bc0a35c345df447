"""Editing a file through a writable mount."""
