//! service_rules
