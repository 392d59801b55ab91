//! A declarative archive runner for Azure Blob Storage and local folders, in the stored format of Arius 7.
//!
//! The modules are listed from the top layer down. Each uses only the groups after its own.

pub mod cli;

pub mod runner;

pub mod journal;
pub mod manifest;

mod steps;

mod repository;
pub mod source;

pub mod format;
pub mod store;

pub mod bits;
pub mod clock;
pub mod cost;
pub mod database;
pub mod monitor;
pub mod parallel;
pub mod platform;
pub mod schedule;
pub mod spool;
pub mod timetable;
