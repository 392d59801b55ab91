//! The Windows program under Wine, beside the Linux one. Run these with `.ci/windows`, which provides what they need.
//!
//! The tests themselves run on Linux, and see the same files as both programs.

#[path = "../suite/web/site.rs"]
#[allow(dead_code, reason = "the main suite uses the rest")]
mod site;
#[path = "../suite/support/mod.rs"]
#[allow(dead_code, reason = "the main suite uses the rest")]
mod support;

mod files;
mod kills;
mod names;
mod removal;
mod stores;
mod unattended;
mod wine;
