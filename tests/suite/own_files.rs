//! own_files
