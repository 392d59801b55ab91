//! A job with a table of sources. Each is a name at the top of the snapshot, and has guards of its own.

mod commands;
mod folders;
mod postgresql;

use std::fs;

use crate::sources::{archived_files, snapshots};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox};
use crate::support::tree::Tree;

const TWO: &str = "{ mail = 'source/m', photos = 'source/p' }";

/// `source` is the value of that key, and `job` has the job's other lines.
fn set_sources(sandbox: &Sandbox, source: &str, job: &str) {
    set_repository_and_sources(sandbox, PLAIN_FOLDER, source, job);
}

fn set_repository_and_sources(sandbox: &Sandbox, repository: &str, source: &str, job: &str) {
    sandbox.set_manifest(&format!(
        "state-dir = 'state'\n[repository.main]\n{repository}\n[job.home]\nsource = {source}\nrepository = 'main'\n{job}\n"
    ));
}

/// The folders of [`TWO`], with a file in each.
fn with_sources(source: &str, job: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    set_sources(&sandbox, source, job);
    sandbox.write("m/inbox", "a letter");
    sandbox.write("p/2019/beach.jpg", "a beach");
    sandbox
}

/// Restores the latest snapshot into a new `back`.
#[track_caller]
fn restore(sandbox: &Sandbox, exit_code: i32) {
    let _ = fs::remove_dir_all(sandbox.path("back"));
    sandbox.run("restore plan.toml --no-pointers --to back").exits(exit_code);
}

fn tree_at(sandbox: &Sandbox, folder: &str) -> Tree {
    Tree::read(&sandbox.path(folder)).without_folder_times()
}
