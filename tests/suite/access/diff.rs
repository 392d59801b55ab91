//! Renames in `diff`, and the comparison with the source as it is now.

use std::fs;

use super::{MIB, SPLITTING, write_every_kind};
use crate::support::files::{chmod, flip_byte, let_files_rest, mtime_of, run_unprivileged, set_mtime};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::tree::Tree;
use crate::support::vault::{PLAIN, Vault};

fn lines(output: RunOutput) -> Vec<String> {
    output.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_source_shows_what_its_next_snapshot_will() {
    let vault = Vault::in_folder(SPLITTING, "exclude = ['*.tmp']");
    for (path, text) in [("a/one", "twin"), ("a/two", "twin"), ("edited", "before"), ("gone", "gone"), ("mode", "m")] {
        vault.write(path, text);
    }
    vault.write("empty", "");
    vault.write("disk.img", noise(1, MIB));
    vault.write("other.img", noise(2, MIB));
    let_files_rest();
    vault.snapshot();

    fs::rename(vault.source("a"), vault.source("b")).unwrap();
    fs::rename(vault.source("b/one"), vault.source("b/z")).unwrap();
    fs::rename(vault.source("empty"), vault.source("void")).unwrap();
    fs::rename(vault.source("disk.img"), vault.source("moved.img")).unwrap();
    fs::remove_file(vault.source("gone")).unwrap();
    vault.write("new", "same");
    vault.write("scratch.tmp", "excluded");
    chmod(vault.source("mode"), 0o600);
    // Neither the size nor the time shows these two edits.
    for path in ["edited", "other.img"] {
        let time = mtime_of(vault.source(path));
        flip_byte(vault.source(path), 3);
        set_mtime(vault.source(path), time);
    }
    let expected = [
        "removed a/",
        "added b/",
        "renamed a/two -> b/two",
        "renamed a/one -> b/z",
        "modified edited",
        "removed empty",
        "removed gone",
        "attributes mode",
        "renamed disk.img -> moved.img",
        "added new",
        "modified other.img",
        "added void",
    ];
    let source = Tree::read(&vault.source(""));
    let blobs = vault.etags();
    assert_eq!(lines(vault.run("diff plan.toml --source").ok()), expected);
    source.assert_equals(&Tree::read(&vault.source("")));
    assert_eq!(vault.etags(), blobs);

    vault.snapshot();
    assert_eq!(lines(vault.run("diff plan.toml").ok()), expected);
    let rows = vault.run("diff plan.toml --json").ok().json_lines();
    assert_eq!([&rows[2]["change"], &rows[2]["from"], &rows[2]["path"]], ["renamed", "a/two", "b/two"]);
}

#[test]
fn an_unchanged_source_has_no_differences_even_without_the_hash_cache() {
    let vault = Vault::in_folder(SPLITTING, "write-pointers = true");
    write_every_kind(&vault);
    vault.snapshot();
    assert_eq!(vault.run("diff plan.toml --source").ok().stdout, "");
    vault.lose_state();
    assert_eq!(vault.run("diff plan.toml --source").ok().stdout, "");
}

#[test]
fn a_lone_pointer_counts_as_its_file() {
    let vault = Vault::in_folder(PLAIN, "write-pointers = true");
    vault.write("stays", "stays");
    vault.write("moves", "moves");
    vault.snapshot();
    fs::remove_file(vault.source("stays")).unwrap();
    fs::remove_file(vault.source("moves")).unwrap();
    fs::rename(vault.source("moves.pointer.arius"), vault.source("moved.pointer.arius")).unwrap();
    assert_eq!(lines(vault.run("diff plan.toml --source").ok()), ["renamed moves -> moved"]);
}

#[test]
fn what_cannot_be_read_is_never_shown_as_removed() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("private/diary", "diary");
    run_unprivileged(&vault, "plan.toml").ok();
    chmod(vault.source("private"), 0);
    let output = run_unprivileged(&vault, "diff plan.toml --source");
    chmod(vault.source("private"), 0o755);
    assert_eq!(lines(output.exits(3)), ["left_out private/ (left out)", "left_out private/diary"]);
    fs::rename(vault.source(""), vault.path("unmounted")).unwrap();
    vault.run("diff plan.toml --source").exits(1).says("cannot open the source");
}

#[test]
fn each_source_of_a_table_is_compared_under_its_name() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.set_manifest(
        "state-dir = 'state'\nrepository.main = { path = 'vault', encrypt = false }\n\
         job.photos = { repository = 'main', source = { one = 'source/1', two = 'source/2' } }",
    );
    vault.write("1/a", "a");
    vault.write("2/b", "b");
    vault.snapshot();
    fs::rename(vault.source("1/a"), vault.source("2/a")).unwrap();
    assert_eq!(lines(vault.run("diff plan.toml --source").ok()), ["renamed one/a -> two/a"]);
}
