//! carried_over
