//! Every integration test, in one binary so that it links once and shares one Azurite.

mod support;

mod attributes;
mod beside_arius;
mod changes;
mod fast_hash;
mod faults;
mod format_1;
mod fuzz;
mod init;
mod keys;
mod limits;
mod login;
mod main_job;
mod manifest;
mod pointers;
mod recovery;
mod reference;
mod removal;
mod restoring;
mod runner;
mod schedules;
mod secrets;
mod shipped;
mod sources;
mod store;
mod store_access;
mod store_faults;
mod store_lock;
mod systemd;
mod unattended;
mod watch;
