"""What ships with the program: packages, the Python module, the manual and the examples."""
