//! exact_restore
