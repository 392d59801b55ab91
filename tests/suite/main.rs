//! Every integration test, in one binary so that it links once and shares one Azurite.

mod support;

mod faults;
mod fuzz;
mod init;
mod limits;
mod login;
mod main_job;
mod manifest;
mod runner;
mod schedules;
mod secrets;
mod shipped;
mod store;
mod store_access;
mod store_faults;
mod store_lock;
mod systemd;
mod unattended;
mod watch;
