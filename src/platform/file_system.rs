//! Kinds of file system, and what each can be trusted with.
