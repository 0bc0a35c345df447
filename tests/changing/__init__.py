"""Reading files that other programs change meanwhile."""
