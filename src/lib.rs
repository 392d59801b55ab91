//! A declarative archive runner for Azure Blob Storage, S3 and local folders, in the stored format of Arius 7.
//!
//! The modules are listed from the top layer down. Each uses only the groups after its own. What is `pub` is so for
//! the binary, the tests and the benchmark: this is no library for other programs.

#![warn(unreachable_pub)]

pub mod cli;
#[cfg(target_os = "linux")]
mod mount;
mod web;

mod runner;

mod journal;

pub mod manifest;

mod steps;

mod repository;
pub mod source;

pub mod format;
pub mod store;

mod bits;
mod buffers;
pub mod clock;
pub mod cost;
mod database;
pub mod monitor;
mod parallel;
pub mod platform;
mod schedule;
mod spool;
pub mod timetable;
