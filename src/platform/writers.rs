//! Whether a program has a file open for writing.
