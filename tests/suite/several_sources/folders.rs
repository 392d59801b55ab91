//! Tables of folders.

use std::fs;
use std::os::unix::fs::symlink;

use super::{TWO, archived_files, restore, set_sources, snapshots, tree_at, with_sources};
use crate::support::files::{chmod, let_files_rest, mode_of, names_in, run_script_with_mounts, snapshot_of, text_of};
use crate::support::mounts::{Disk, Format};
use crate::support::sandbox::{RunOutput, Sandbox};

fn write_many(sandbox: &Sandbox, folder: &str, count: u32) {
    for number in 0..count {
        sandbox.write(format!("{folder}/{number}"), "");
    }
}

#[test]
fn each_folder_comes_back_under_its_name() {
    // By their bytes the last two names sort one way, and in a snapshot the other.
    let sandbox =
        with_sources("{ photos = 'link', 'photos 2' = 'source/m', 'Ａ' = 'source/m', '😀' = 'source/p' }", "");
    symlink("source/p", sandbox.path("link")).unwrap();
    sandbox.write("p/C:/like a drive", "only at the top does it need a stand-in");
    chmod(sandbox.source("m"), 0o750);
    snapshot_of(&sandbox.archive());
    assert!(sandbox.archive()["report"]["snapshot"].is_null());
    sandbox.run("check plan.toml --read-data").ok();

    restore(&sandbox, 0);
    assert_eq!(names_in(sandbox.path("back")).len(), 4);
    for (name, folder) in [("photos", "p"), ("photos 2", "m"), ("Ａ", "m"), ("😀", "p")] {
        tree_at(&sandbox, &format!("back/{name}")).assert_equals(&tree_at(&sandbox, &format!("source/{folder}")));
    }
}

#[test]
fn a_restore_leaves_the_attributes_of_its_target_alone() {
    let sandbox = with_sources(TWO, "");
    sandbox.archive();
    fs::create_dir(sandbox.path("private")).unwrap();
    chmod(sandbox.path("private"), 0o710);
    for flags in ["", "--overwrite"] {
        sandbox.run(&format!("restore plan.toml --to private {flags}")).ok();
        assert_eq!(mode_of(sandbox.path("private")), 0o710);
    }
}

#[test]
fn a_path_is_typed_with_the_name_of_its_source_or_in_full() {
    let sandbox = with_sources(TWO, "");
    sandbox.archive();
    sandbox.run("restore plan.toml --to by-name --path mail").ok();
    assert_eq!(names_in(sandbox.path("by-name")), ["mail"]);
    sandbox.run("restore plan.toml --to all-but --exclude /mail").ok();
    assert_eq!(names_in(sandbox.path("all-but")), ["photos"]);
    let mut in_full = sandbox.command("restore plan.toml --to in-full --path");
    RunOutput::of(in_full.arg(sandbox.source("p/2019"))).ok();
    assert_eq!(text_of(sandbox.path("in-full/photos/2019/beach.jpg")), "a beach");

    fs::remove_dir_all(sandbox.source("m")).unwrap();
    let rows = sandbox.run("ls plan.toml --json").ok().json_lines();
    let on_disk: Vec<_> = rows.iter().filter(|row| row["local"] == true).map(|row| &row["path"]).collect();
    assert_eq!(on_disk, ["photos", "photos/2019", "photos/2019/beach.jpg"]);
}

#[test]
fn a_pattern_starts_at_the_name_of_a_source_or_at_its_full_path() {
    let sandbox = with_sources(TWO, "");
    for name in ["m/cache/a", "p/cache/a", "m/spam", "p/spam", "m/a.tmp", "p/a.tmp", "m/photos"] {
        sandbox.write(name, name);
    }
    let spam = sandbox.source("m/spam");
    set_sources(&sandbox, TWO, &format!("exclude = ['/photos/cache', '{}', '*.tmp', 'photos']", spam.display()));
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), ["mail/cache/a", "mail/inbox", "photos/2019/beach.jpg", "photos/spam"]);
}

#[test]
fn a_table_that_cannot_work_is_refused_with_its_cause() {
    let cases = [
        ("{}", "", "job.home.source: the table takes 1 to 100 sources"),
        ("['a', 'b']", "", "a table such as"),
        ("{ '/etc' = '/etc' }", "", "with no slash"),
        ("{ '..' = 'source' }", "", "choose a plain one"),
        ("{ '' = 'source' }", "", "a name is 1 to 128 bytes long"),
        ("{ a = '' }", "", "job.home.source.a: the path is empty"),
        ("{ a = 'source', b = 'state' }", "", "job.home.source.b: it is the state folder"),
        ("{ a = 'source', b = 'vault/chunks' }", "", "job.home.source.b: it lies in the folder of repository"),
        ("{ a = 'source', b = 'source/p' }", "write-pointers = true", "it lies in the source `a`"),
        ("{ a = '/nowhere', b = '.' }", "remove-local = true", "it would remove"),
        (TWO, "exclude = ['/2019']", "would match nothing"),
        (TWO, "exclude = ['/mail/']", "is the source itself"),
    ];
    let sandbox = Sandbox::new();
    for (source, job, cause) in cases {
        set_sources(&sandbox, source, job);
        sandbox.run("validate plan.toml").exits(2).says(cause);
    }
    set_sources(&sandbox, "{ a = 'source', b = 'source/p' }", "write-pointers = true\nexclude = ['/a/p']");
    sandbox.run("validate plan.toml").ok().says("the source is not a folder at present").says("source/p");
}

#[test]
fn one_missing_empty_or_shrunken_source_stops_the_snapshot() {
    let sandbox = with_sources(TWO, "");
    write_many(&sandbox, "p", 300);
    write_many(&sandbox, "m/old", 100);
    sandbox.archive();

    // Of all the job's files, only a quarter are gone.
    fs::remove_dir_all(sandbox.source("m/old")).unwrap();
    sandbox.lose_state();
    sandbox.run("plan.toml").exits(1).says("source/m has shrunk from 101 files to 1");
    sandbox.run("plan.toml --allow-shrink").ok();

    fs::remove_file(sandbox.source("m/inbox")).unwrap();
    sandbox.run("plan.toml").exits(1).says("source/m is empty");
    fs::remove_dir(sandbox.source("m")).unwrap();
    sandbox.run("plan.toml --allow-shrink").exits(1).says("cannot open the source").says("source/m");
    assert_eq!(snapshots(&sandbox), 2);
}

#[test]
fn a_source_may_be_added_and_needs_consent_to_be_moved_renamed_or_dropped() {
    let sandbox = with_sources("{ photos = 'source/p' }", "");
    sandbox.archive();
    fs::create_dir(sandbox.source("new")).unwrap();
    set_sources(&sandbox, "{ photos = 'source/p', new = 'source/new' }", "");
    sandbox.run("plan.toml").exits(1).says("source/new is empty");
    set_sources(&sandbox, TWO, "");
    snapshot_of(&sandbox.archive());

    sandbox.write("new/inbox", "another letter");
    for moved in ["{ mail = 'source/new', photos = 'source/p' }", "{ post = 'source/new', photos = 'source/p' }"] {
        set_sources(&sandbox, moved, "");
        sandbox.run("plan.toml --allow-shrink").exits(1).says("--allow-moved-source");
        sandbox.run("plan.toml --allow-moved-source").ok();
    }
    set_sources(&sandbox, "{ photos = 'source/p' }", "");
    sandbox.run("plan.toml --allow-moved-source").exits(1).says("no longer has its source post");
    sandbox.run("plan.toml --allow-shrink").ok();
    assert_eq!(archived_files(&sandbox), ["photos/2019/beach.jpg"]);
}

#[test]
fn a_single_source_becomes_a_table_and_back_with_no_upload_and_under_guard() {
    let sandbox = with_sources("'source/p'", "");
    write_many(&sandbox, "p/many", 100);
    write_many(&sandbox, "m", 100);
    sandbox.archive();

    set_sources(&sandbox, TWO, "");
    sandbox.run("plan.toml").exits(1).says("--allow-moved-source");
    fs::rename(sandbox.source("p/many"), sandbox.path("many")).unwrap();
    sandbox.run("plan.toml --allow-moved-source").exits(1).says("source/p has shrunk");
    fs::rename(sandbox.path("many"), sandbox.source("p/many")).unwrap();
    sandbox.write("m/inbox", "all that is new");
    let step = sandbox.run("plan.toml --allow-moved-source --json").ok().first_step();
    assert_eq!(step["report"]["new_bytes"], "all that is new".len());

    set_sources(&sandbox, "'source/p'", "");
    sandbox.run("plan.toml --allow-moved-source").exits(1).says("no longer has its source mail");
    sandbox.run("plan.toml --allow-moved-source --allow-shrink").ok();
    restore(&sandbox, 0);
    tree_at(&sandbox, "back").assert_equals(&tree_at(&sandbox, "source/p"));
}

#[test]
#[ignore = "needs root"]
fn a_lost_mount_is_noticed_in_any_source_even_under_a_new_name() {
    for (mount, job) in [("source/p/2019", ""), ("source/p", "one-file-system = true")] {
        let sandbox = with_sources(TWO, job);
        let script = format!("mount -t tmpfs none {mount}; echo photo > {mount}/photo; $RUN plan.toml");
        run_script_with_mounts(&sandbox, &script).ok();
        let complaint = format!("nothing is mounted at {} any more", sandbox.path(mount).display());
        sandbox.run("plan.toml").exits(1).says(&complaint);
        set_sources(&sandbox, "{ mail = 'source/m', pictures = 'source/p' }", job);
        sandbox.run("plan.toml --allow-moved-source").exits(1).says(&complaint);
    }
}

#[test]
fn fast_hash_reads_only_the_source_that_is_new_or_has_moved() {
    let sandbox = with_sources("{ photos = 'source/p' }", "fast-hash = true");
    sandbox.write("n/inbox", "a letter");
    let_files_rest();
    sandbox.archive();
    set_sources(&sandbox, TWO, "fast-hash = true");
    assert_eq!(sandbox.archive()["counts"]["source_bytes_read"], "a letter".len());
    assert_eq!(sandbox.archive()["report"]["hashed"], 0);

    set_sources(&sandbox, "{ mail = 'source/n', photos = 'source/p' }", "fast-hash = true");
    let step = sandbox.run("plan.toml --allow-moved-source --json").ok().first_step();
    assert_eq!(step["report"]["verdicts"], serde_json::json!({ "cache_miss": 1, "signals_match": 1 }));
}

/// Each source has a file at the same path, so that a pointer or a removal in the wrong one would show.
fn assert_removes_in_each_source(sandbox: &Sandbox) {
    set_sources(sandbox, TWO, "remove-local = true\nremove-after = '0s'");
    sandbox.write("m/2019/notes", "of the mail");
    sandbox.write("p/2019/notes", "of the photos");
    let_files_rest();
    sandbox.run("plan.toml").ok();
    for folder in ["m/2019", "p/2019"] {
        assert!(sandbox.source(folder).join("notes.pointer.arius").exists());
    }
    assert!(!sandbox.source("p/2019/notes").exists());

    // A pointer may move to another source.
    sandbox.write("m/moved.pointer.arius", text_of(sandbox.source("p/2019/notes.pointer.arius")));
    fs::remove_file(sandbox.source("p/2019/notes.pointer.arius")).unwrap();
    sandbox.write("p/new", "keeps this source from being empty");
    sandbox.lose_state();
    sandbox.archive();
    restore(sandbox, 0);
    assert_eq!(text_of(sandbox.path("back/mail/moved")), "of the photos");
    assert_eq!(text_of(sandbox.path("back/mail/2019/notes")), "of the mail");
}

#[test]
fn pointers_are_written_and_files_removed_in_each_source() {
    let sandbox = with_sources(TWO, "");
    assert_removes_in_each_source(&sandbox);
    assert_eq!(names_in(sandbox.source("m/2019")), ["notes.pointer.arius"]);

    set_sources(&sandbox, TWO, "remove-local = true\nexclude = ['2019']");
    sandbox.archive();
    assert!(archived_files(&sandbox).contains(&"mail/2019/notes".into()));
}

#[test]
#[ignore = "needs root"]
fn the_sources_may_lie_on_different_file_systems() {
    let sandbox = Sandbox::new();
    let _disk = Disk::new(Format::Exfat, sandbox.source("m"));
    assert_removes_in_each_source(&sandbox);
}

#[test]
#[ignore = "needs root"]
fn a_power_cut_after_a_removal_leaves_a_pointer_on_each_disk() {
    let sandbox = Sandbox::new();
    let mut disks = [Disk::new(Format::Ext4, sandbox.source("m")), Disk::new(Format::Xfs, sandbox.source("p"))];
    set_sources(&sandbox, TWO, "remove-local = true\nremove-after = '0s'");
    sandbox.write("m/inbox", "a letter");
    sandbox.write("p/beach.jpg", "a beach");
    disks.iter().for_each(Disk::sync);
    let_files_rest();
    assert_eq!(sandbox.archive()["report"]["removed"]["count"], 2);
    disks.iter_mut().for_each(Disk::cut_power);

    for pointer in ["m/inbox.pointer.arius", "p/beach.jpg.pointer.arius"] {
        assert_eq!(text_of(sandbox.source(pointer)).len(), 64);
    }
    sandbox.archive();
    assert_eq!(archived_files(&sandbox), ["mail/inbox", "photos/beach.jpg"]);
}

#[test]
fn a_hook_is_told_every_folder() {
    let sandbox = with_sources(TWO, "before = ['sh', '-c', 'printf %s \"$ARIUS_RUN_SOURCE\" > told']");
    sandbox.archive();
    let expected = format!("{}\n{}", sandbox.source("m").display(), sandbox.source("p").display());
    assert_eq!(text_of(sandbox.path("told")), expected);
}

#[test]
fn a_watcher_sees_a_change_in_any_source_and_none_in_its_own_pointers() {
    let job = "watch = { settle = '200ms', min-interval = '0s' }\nwrite-pointers = true\nexclude = ['/mail/spam']";
    let sandbox = with_sources(TWO, job);
    let watcher = sandbox.in_background("watch plan.toml --json");
    assert_eq!(watcher.run(1)["outcome"], "done");
    for (earlier_runs, path) in [(1, "m/new"), (2, "p/spam")] {
        fs::write(sandbox.path("incoming"), path).unwrap();
        fs::rename(sandbox.path("incoming"), sandbox.source(path)).unwrap();
        assert_eq!(watcher.run(earlier_runs + 1)["steps"][0]["report"]["new_files"], 1);
    }
    sandbox.write("m/spam", "excluded");
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(watcher.runs().len(), 3);
}
