//! Every integration test, in one binary so that it links once and shares one Azurite.

mod support;

mod login;
mod main_job;
mod store;
mod store_access;
mod store_faults;
mod store_lock;
