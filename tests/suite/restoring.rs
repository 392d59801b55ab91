//! What a restore does with its options, with what the target already holds, and with damage.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Stdio;

use arius_run::store::Tier;

use crate::changes::{before, behind_proxy};
use crate::support::arius::{AriusWriter, sha256_hex};
use crate::support::container::Container;
use crate::support::files::{
    chmod, contents_under, flip_byte, grant, mode_of, names_in, run_script, run_unprivileged, set_xattr, text_of,
};
use crate::support::proxy::{Fault, LoggedRequest, Operation};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::support::tree::Tree;
use crate::support::vault::Vault;

fn archived(files: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in files {
        sandbox.write(name, name);
    }
    sandbox.archive();
    sandbox
}

fn files_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    contents_under(sandbox.path(folder)).into_keys().map(|path| path.display().to_string()).collect()
}

fn downloads_chunk(seen: &LoggedRequest) -> bool {
    seen.operation == Operation::Get && seen.blob.starts_with("chunks/")
}

#[test]
fn a_snapshot_is_chosen_by_the_start_of_its_name() {
    let sandbox = archived(&["photo"]);
    let first = names_in(sandbox.path("vault/snapshots")).remove(0);
    sandbox.write("photo", "retouched");
    sandbox.archive();
    sandbox.run(&format!("restore plan.toml --to old --snapshot {}", first.to_lowercase().trim_end_matches('z'))).ok();
    sandbox.run("restore plan.toml --to new").ok();
    assert_eq!([text_of(sandbox.path("old/photo")), text_of(sandbox.path("new/photo"))], ["photo", "retouched"]);
    sandbox.run("restore plan.toml --to none --snapshot 1999").exits(1).says("1999");
    sandbox.run("restore plan.toml --to none --dry-run").ok().says("would restore 1 file");
    assert!(!sandbox.path("none").exists());
}

#[test]
fn paths_are_recreated_under_the_target() {
    let sandbox = archived(&["a/b/deep", "a/bc", "a/other", "back\\slash/x", "top", "z/linked"]);
    fs::hard_link(sandbox.source("z/linked"), sandbox.source("a/first link")).unwrap();
    sandbox.archive();
    sandbox
        .run("restore plan.toml --to back --path a/b/ --path ./top --path a/b/deep --path back\\slash --path z")
        .ok();
    assert_eq!(files_in(&sandbox, "back"), ["a/b/deep", "back\\slash/x", "top", "z/linked"]);
    sandbox.run("restore plan.toml --to none --path top --path a/typo").exits(1).says("has nothing at a/typo");
    assert_ne!(sandbox.run("restore plan.toml --to none --path ../top").says("..").code, Some(0));
    assert!(!sandbox.path("none").exists());
}

#[test]
fn identical_files_are_skipped_and_differing_ones_kept_unless_overwritten() {
    let sandbox = archived(&["same", "differs", "in/missing"]);
    sandbox.run("restore plan.toml --to back").ok();
    let again = sandbox.run("restore plan.toml --to back --json").ok().json();
    assert_eq!((&again["identical"], &again["restored"]["count"]), (&3.into(), &0.into()));

    run_script(&sandbox, "cd back; echo -n DIFFERS > differs; touch -r ../source/differs differs; rm in/missing").ok();
    run_script(&sandbox, "cd back; chmod 600 same; ln differs ../elsewhere; echo mine > extra").ok();
    sandbox.run("restore plan.toml --to back").exits(3).says("differs: left as it is").says("restored 1 file");
    assert_eq!(text_of(sandbox.path("back/differs")), "DIFFERS");
    sandbox.run("restore plan.toml --to back --overwrite").ok();
    assert_eq!(text_of(sandbox.path("elsewhere")), "DIFFERS");
    let mut restored = Tree::read(&sandbox.path("back")).without_folder_times();
    restored.0.remove(&PathBuf::from("extra")).unwrap();
    Tree::read(&sandbox.source("")).without_folder_times().assert_equals(&restored);
}

#[test]
fn nothing_is_written_through_a_symlink() {
    let sandbox = archived(&["folder/inner", "file"]);
    run_script(&sandbox, "mkdir back outside; echo theirs > outside/file").ok();
    symlink("../outside", sandbox.path("back/folder")).unwrap();
    symlink("../outside/file", sandbox.path("back/file")).unwrap();
    let outside = Tree::read(&sandbox.path("outside"));
    sandbox.run("restore plan.toml --to back").exits(3).says("folder: left as it is").says("file: left as it is");
    sandbox.run("restore plan.toml --to back --overwrite").ok();
    outside.assert_equals(&Tree::read(&sandbox.path("outside")));
    assert_eq!(files_in(&sandbox, "back"), ["file", "folder/inner"]);
}

#[test]
fn a_folder_that_becomes_a_symlink_during_the_restore_is_not_followed() {
    let (sandbox, proxy) = behind_proxy("");
    sandbox.write("folder/inner", "inner");
    sandbox.archive();
    fs::create_dir(sandbox.path("outside")).unwrap();
    let outside = Tree::read(&sandbox.path("outside"));
    let folder = sandbox.path("back/folder");
    before(&proxy, 1, downloads_chunk, move || {
        fs::remove_dir(&folder).and_then(|()| symlink("../outside", &folder)).unwrap();
    });
    sandbox.run("restore plan.toml --to back").exits(1).says("folder/inner");
    outside.assert_equals(&Tree::read(&sandbox.path("outside")));
}

#[test]
fn a_file_that_appears_during_the_restore_is_kept() {
    let (sandbox, proxy) = behind_proxy("");
    sandbox.write("photo", "photo");
    sandbox.archive();
    let photo = sandbox.path("back/photo");
    before(&proxy, 1, downloads_chunk, move || fs::write(&photo, "mine").unwrap());
    sandbox.run("restore plan.toml --to back").exits(3).says("took its name");
    assert_eq!((text_of(sandbox.path("back/photo")), names_in(sandbox.path("back")).len()), ("mine".into(), 1));
}

#[test]
fn a_tree_that_names_a_way_out_writes_nothing_there() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let arius = AriusWriter::in_vault(&sandbox, "");
    arius.repository(2000, &[("escaped", "escaped")]);
    let inner = arius.tree(&arius.file_line("escaped", "escaped"));
    let absolute = sandbox.path("outer/escaped").display().to_string();
    let roots =
        [format!("{inner} D ../\n"), arius.file_line("../escaped", "escaped"), arius.file_line(&absolute, "escaped")];
    for (year, root) in (2001..).zip(roots) {
        arius.snapshot(year, &arius.tree(&root));
        sandbox.run("restore plan.toml --to outer/back").exits(1).says("filetrees/");
        assert!(!sandbox.path("outer/escaped").exists());
    }
}

#[test]
fn a_swapped_filetree_is_named() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let arius = AriusWriter::in_vault(&sandbox, "");
    arius.repository(2000, &[("name", "content")]);
    let swapped = arius.encode(arius.file_line("another name", "content"));
    arius.put(&arius.names("filetrees/")[0], swapped, Tier::Cool, &[]);
    sandbox.run("restore plan.toml --to back").exits(1).says("filetrees/");
    assert_eq!(names_in(sandbox.path("back")), [""; 0]);
}

#[test]
fn a_wrong_or_missing_tar_member_is_named_and_the_others_restore() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let arius = AriusWriter::in_vault(&sandbox, "");
    let mut index = arius.tar(&[("bad", "BAD"), ("good", "good")]);
    index.push(index[0].replace(&arius.hash("bad"), &arius.hash("gone")));
    arius.index(&index);
    arius.snapshot(2000, &arius.tree(&["bad", "gone", "good"].map(|name| arius.file_line(name, name)).concat()));
    sandbox.run("restore plan.toml --to back").exits(1).says("bad: not restored").says("gone: not restored");
    assert_eq!(files_in(&sandbox, "back"), ["good"]);
}

#[test]
fn a_wrong_member_among_many_shifts_no_bytes_of_the_others() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let arius = AriusWriter::in_vault(&sandbox, "");
    let names = Vec::from_iter((0..200).map(|number| format!("file-{number:03}")));
    let mut members = Vec::from_iter(names.iter().map(|name| (name.as_str(), name.as_str())));
    members[100].1 = "other bytes, and more of them";
    arius.index(&arius.tar(&members));
    let lines: String = names.iter().map(|name| arius.file_line(name, name)).collect();
    arius.snapshot(2000, &arius.tree(&lines));

    sandbox.run("restore plan.toml --to back").exits(1).says("file-100: not restored");
    let restored = files_in(&sandbox, "back");
    assert_eq!(restored.len(), 199);
    for name in restored {
        assert_eq!(fs::read_to_string(sandbox.path("back").join(&name)).unwrap(), name);
    }
}

#[test]
fn more_symlinks_than_one_thread_takes_are_all_restored() {
    let sandbox = archived(&["file"]);
    for number in 0..1000 {
        symlink(format!("target-{number}"), sandbox.source(format!("link-{number}"))).unwrap();
    }
    sandbox.archive();
    sandbox.assert_restores_source();
}

#[test]
fn a_flipped_or_swapped_chunk_is_named_and_overwrites_nothing() {
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}bundle-below = '4KiB'"), "");
    let chunks = [(1, "flipped"), (2, "swapped"), (3, "whole")].map(|(seed, name)| {
        sandbox.write(name, noise(seed, 2 << 20));
        sandbox.path("vault/chunks").join(sha256_hex(noise(seed, 2 << 20)))
    });
    sandbox.archive();
    flip_byte(&chunks[0], 3 << 19);
    fs::copy(&chunks[2], &chunks[1]).unwrap();
    run_script(&sandbox, "mkdir back; cd back; echo old > flipped; echo old > swapped").ok();
    let ran = sandbox.run("restore plan.toml --to back --overwrite").exits(1);
    ran.says("flipped: not restored").says("swapped: not restored").says("restored 1 file");
    assert_eq!(files_in(&sandbox, "back"), ["flipped", "swapped", "whole"]);
    assert_eq!([text_of(sandbox.path("back/flipped")), text_of(sandbox.path("back/swapped"))], ["old\n", "old\n"]);
}

#[test]
fn an_overwrite_that_runs_out_of_room_leaves_the_old_file() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("film", noise(1, 3 << 20));
    sandbox.archive();
    let script = "mkdir back; echo old > back/film; ulimit -f 2048; $RUN restore plan.toml --to back --overwrite";
    run_script(&sandbox, script).exits(1).says("film");
    assert_eq!((text_of(sandbox.path("back/film")), names_in(sandbox.path("back")).len()), ("old\n".into(), 1));
}

#[test]
fn an_ordinary_user_can_restore_into_read_only_folders_again_and_again() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("sealed/inner/file", "one");
    set_xattr(sandbox.source("sealed/inner/file"), "user.tag", b"needs write access to set");
    run_script(&sandbox, "ln -s file source/sealed/inner/link; chmod -R a-w source").ok();
    run_unprivileged(&sandbox, "plan.toml").ok();
    for options in ["--path sealed/inner/link", "", "", "--overwrite"] {
        run_unprivileged(&sandbox, &format!("restore plan.toml --to back {options}")).ok();
    }
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path("back")));

    run_script(&sandbox, "cd back/sealed/inner; chmod u+w . file; echo two > file; touch .; chmod a-w . file").ok();
    run_unprivileged(&sandbox, "restore plan.toml --to back --overwrite").ok();
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path("back")));
    run_script(&sandbox, "chmod -R u+w source back").ok();
}

#[test]
fn a_killed_restore_shows_nothing_private_or_partial_and_the_next_one_finishes() {
    let (sandbox, proxy) = behind_proxy("");
    sandbox.write("closed/note", "note");
    sandbox.write("open/diary", noise(1, 4 << 20));
    chmod(sandbox.source("open/diary"), 0o600);
    chmod(sandbox.source("closed"), 0o700);
    sandbox.archive();
    // Folders that exist already do not shield what is written in them.
    run_script(&sandbox, "mkdir -p back/open; chmod 755 back back/open").ok();
    grant(sandbox.path("back/open"), "default", 999);

    let diary = format!("chunks/{}", sha256_hex(noise(1, 4 << 20)));
    proxy.times(1, Fault::StallBody, move |seen| seen.blob == diary);
    let mut restore = sandbox.command("restore plan.toml --to back").stdout(Stdio::null()).spawn().unwrap();
    while names_in(sandbox.path("back/open")).is_empty() {
        assert!(restore.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    restore.kill().and_then(|()| restore.wait()).unwrap();
    let partial = names_in(sandbox.path("back/open")).remove(0);
    assert!(partial.ends_with(".partial"), "{partial}");
    assert_eq!(mode_of(sandbox.path("back/open").join(partial)), 0o600);
    assert_eq!(mode_of(sandbox.path("back/closed")) & 0o077, 0);

    sandbox.run("restore plan.toml --to back").exits(3).says("open: left as it is");
    assert_eq!(files_in(&sandbox, "back"), ["closed/note", "open/diary"]);
    Tree::read(&sandbox.source("closed")).assert_equals(&Tree::read(&sandbox.path("back/closed")));
    let diary = |root: &str| Tree::read(&sandbox.path(root)).0.remove(&PathBuf::from("open/diary"));
    assert_eq!(diary("source"), diary("back"));
}

#[test]
fn overwrite_spares_a_file_that_is_edited_during_the_download() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let vault = Vault::behind(&proxy, &container, "encrypt = false\ntier = 'hot'", "");
    fs::create_dir(vault.path("back")).unwrap();
    for name in ["edited", "untouched"] {
        vault.write(name, name);
        fs::write(vault.path("back").join(name), "old").unwrap();
    }
    vault.snapshot();
    let edited = vault.path("back/edited");
    proxy.inject(move |seen| {
        if seen.operation == Operation::Get && seen.blob.starts_with("chunks/") {
            fs::write(&edited, "the only copy of new work").unwrap();
        }
        None
    });
    vault.run("restore plan.toml --to back --overwrite").exits(3).says("edited: left as it is: it has changed");
    assert_eq!(names_in(vault.path("back")), ["edited", "untouched"]);
    assert_eq!(text_of(vault.path("back/edited")), "the only copy of new work");
    assert_eq!(text_of(vault.path("back/untouched")), "untouched");
}
