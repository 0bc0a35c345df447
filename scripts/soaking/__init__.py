"""Long runs under load, which check answers and that what a mount uses stays flat."""
