//! under_systemd
