//! A lock that needs only put, list and delete.
