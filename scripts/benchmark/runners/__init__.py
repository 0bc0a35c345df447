"""A runner times one side of a case, once. Checking its result is never part of the time."""
