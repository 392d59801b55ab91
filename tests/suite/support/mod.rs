//! Helpers shared by the tests.

pub mod archive_tier;
pub mod arius;
pub mod azurite;
pub mod background;
pub mod clock_proxy;
pub mod container;
pub mod files;
pub mod forge;
pub mod kernel;
pub mod mock_azure;
pub mod mounts;
pub mod proxy;
pub mod s3_servers;
pub mod sandbox;
pub mod scale;
pub mod seccomp;
pub mod siblings;
pub mod tls;
pub mod tree;
pub mod vault;
