//! Views: array to array, and array to bytes.
