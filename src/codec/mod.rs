//! The filters that h5fs has built in.
