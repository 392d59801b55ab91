//! Helpers shared by the tests.

// Each test uses only a part of them.
#![allow(dead_code)]

pub mod archive_tier;
pub mod arius;
pub mod azurite;
pub mod background;
pub mod calendar;
pub mod container;
pub mod files;
pub mod forge;
pub mod mounts;
pub mod proxy;
pub mod sandbox;
pub mod scale;
pub mod standin;
pub mod tree;
pub mod vault;
