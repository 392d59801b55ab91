//! snapshot_history
