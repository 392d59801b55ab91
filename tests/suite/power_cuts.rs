//! power_cuts
