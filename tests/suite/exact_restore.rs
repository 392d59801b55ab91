//! Exit code 0 means that the target equals the snapshot, durably. Every other difference is named.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use crate::support::files::{
    NOBODY, chmod, contents_under, grant, make_node, mode_of, names_in, peak_memory, run_as_nobody, run_script,
    run_unprivileged, set_mtime, set_xattr,
};
use crate::support::mounts::{Disk, Format, View};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};
use crate::support::tree::Tree;

/// Each file holds its own path.
fn archived(job: &str, files: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(PLAIN_FOLDER, job);
    for name in files {
        sandbox.write(name, name);
    }
    sandbox.archive();
    sandbox
}

fn restore(sandbox: &Sandbox, options: &str) -> RunOutput {
    sandbox.run(&format!("restore plan.toml --to back {options}"))
}

#[track_caller]
fn assert_exact(sandbox: &Sandbox) {
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path("back")));
}

/// Copies what has reached the disk, which is all that a power cut leaves, and runs `script` with that at `after/`.
fn after_a_power_cut(sandbox: &Sandbox, disk: &Disk, script: &str) -> RunOutput {
    let mount = match disk.format {
        Format::Exfat => "mount.exfat-fuse",
        Format::Ntfs => "ntfs-3g",
        _ => "mount",
    };
    let image = disk.image.path().display();
    let prepare = format!(
        "PATH=$PATH:/usr/sbin:/sbin; cp --sparse=always {image} cut.img; mkdir -p after
         device=$(losetup --find --show cut.img); trap 'umount after; losetup --detach $device' EXIT
         {mount} $device after"
    );
    run_script(sandbox, &format!("{prepare}\n{script}"))
}

#[test]
#[ignore = "needs root"]
fn a_restore_onto_exfat_or_ntfs_survives_a_power_cut() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "write-pointers = true");
    sandbox.write("album/photo", noise(1, 2 << 20));
    sandbox.write("album/deeper/note", "note");
    fs::create_dir(sandbox.source("empty")).unwrap();
    sandbox.archive();
    for format in [Format::Exfat, Format::Ntfs] {
        let disk = Disk::new(format, sandbox.path("usb"));
        sandbox.run("restore plan.toml --to usb/new/back").ok();
        after_a_power_cut(&sandbox, &disk, "diff -r source after/new/back").ok();
    }
}

#[test]
#[ignore = "needs root"]
fn a_restore_through_bindfs_survives_a_power_cut() {
    let sandbox = archived("", &["album/photo", "note"]);
    set_mtime(sandbox.source("note"), (1_600_000_000, 5));
    sandbox.archive();
    let disk = Disk::new(Format::Ext4, sandbox.path("disk"));
    let _pool = View::bindfs(sandbox.path("disk"), sandbox.path("pool"));
    sandbox.run("restore plan.toml --to pool/back").ok();
    after_a_power_cut(&sandbox, &disk, "diff -r source after/back").ok();
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path("disk/back")));
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_is_mounted_inside_the_target_is_synced_too() {
    let sandbox = archived("", &["disk/photo"]);
    let disk = Disk::new(Format::Ext4, sandbox.path("back/disk"));
    restore(&sandbox, "").ok();
    after_a_power_cut(&sandbox, &disk, "cmp source/disk/photo after/photo").ok();
}

#[test]
#[ignore = "needs root"]
fn names_that_exfat_cannot_tell_apart_never_get_each_others_bytes() {
    let files =
        ["Docs/x", "docs/x", "docs/y", "SCAN", "scan", "\u{c9}", "\u{e9}", "e\u{301}", "a", "a.", "b:c", "d?/e"];
    let sandbox = archived("write-pointers = true", &files);
    let _disk = Disk::new(Format::Exfat, sandbox.path("back"));
    for options in ["", "", "--overwrite", "--overwrite --path docs --path scan --path SCAN"] {
        let ran = restore(&sandbox, options).exits(3).says("docs/x").says("docs/y");
        let found = contents_under(sandbox.path("back"));
        for (path, bytes) in &found {
            assert_eq!(*bytes, fs::read(sandbox.source(path)).unwrap(), "{path:?} after {options:?}");
        }
        for name in files.iter().filter(|_| !options.contains("--path")) {
            let is_there = found.contains_key(std::path::Path::new(name));
            assert_ne!(is_there, ran.stderr.contains(&format!(" {name}: ")), "{name} after {options:?}: {ran:#?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn exfat_gets_all_that_it_can_hold_and_the_rest_is_said() {
    let sandbox = archived("", &["folder/private"]);
    chmod(sandbox.source("folder/private"), 0o600);
    sandbox.archive();
    let _disk = Disk::owned_by(NOBODY, Format::Exfat, sandbox.path("back"));
    for options in ["", "", "--overwrite"] {
        restore(&sandbox, options).ok().says("keeps no modes or owners");
    }
    let state = "chown -R 65534 state vault; chmod 755 .; rm -r back/folder";
    run_script(&sandbox, state).ok();
    run_as_nobody(&sandbox, "restore plan.toml --to back").ok().says("restored 1 file");

    symlink("folder", sandbox.source("link")).unwrap();
    make_node(sandbox.source("fifo"), rustix::fs::FileType::Fifo, 0);
    sandbox.archive();
    restore(&sandbox, "").exits(3).says("link: left out").says("fifo: left out");
    assert_eq!(names_in(sandbox.path("back")), ["folder"]);
}

#[test]
fn a_repeated_restore_names_each_changed_attribute_and_overwrite_mends_it() {
    let sandbox = archived("", &["folder/file", "linked", "other"]);
    fs::hard_link(sandbox.source("linked"), sandbox.source("twin")).unwrap();
    symlink("other", sandbox.source("link")).unwrap();
    sandbox.write("same", "other");
    sandbox.archive();
    restore(&sandbox, "").ok();
    let script = |script: &str| drop(run_script(&sandbox, &format!("cd back; {script}")).ok());
    let changes: [(&str, &dyn Fn()); 9] = [
        ("folder/file", &|| script("chmod 777 folder/file")),
        ("folder/file", &|| script("touch folder/file")),
        ("folder/file", &|| set_xattr(sandbox.path("back/folder/file"), "user.extra", b"x")),
        ("folder", &|| script("chmod 777 folder")),
        ("folder", &|| grant(sandbox.path("back/folder"), "default", 999)),
        (".", &|| script("chmod 777 .")),
        ("link", &|| script("touch -h link")),
        ("twin", &|| script("cp -p twin copy; mv copy twin")),
        ("same", &|| script("ln -f other same")),
    ];
    for (path, change) in changes {
        change();
        for options in ["--dry-run", ""] {
            restore(&sandbox, options).exits(3).says(&format!(" {path}: left as it is"));
        }
        restore(&sandbox, "--overwrite").ok();
        assert_exact(&sandbox);
    }
    script("rm folder/file");
    restore(&sandbox, "").ok();
    assert_exact(&sandbox);

    script("chmod 777 folder");
    restore(&sandbox, "--path folder/file").exits(3).says("folder: left as it is");
    restore(&sandbox, "--path folder/file --overwrite").ok();
    assert_exact(&sandbox);
}

#[test]
fn a_repeated_restore_mends_its_own_pointers_and_names_one_to_other_content() {
    let sandbox = archived("write-pointers = true", &["a", "b"]);
    restore(&sandbox, "").ok();
    let first = Tree::read(&sandbox.path("back"));
    chmod(sandbox.path("back/a.pointer.arius"), 0o777);
    restore(&sandbox, "").ok();
    first.assert_equals(&Tree::read(&sandbox.path("back")));
    fs::copy(sandbox.path("back/b.pointer.arius"), sandbox.path("back/a.pointer.arius")).unwrap();
    restore(&sandbox, "").exits(3).says("a.pointer.arius: left as it is");
    restore(&sandbox, "--overwrite").ok();
    first.assert_equals(&Tree::read(&sandbox.path("back")));
}

#[test]
fn partial_restores_add_up_to_a_full_one() {
    let sandbox = archived("", &["a/first", "m/deep/file", "z/other"]);
    fs::hard_link(sandbox.source("a/first"), sandbox.source("z/second")).unwrap();
    chmod(sandbox.source(""), 0o750);
    sandbox.archive();
    for parts in [&["--path z", ""][..], &["--path z", "--path m/deep/file", "--path a"]] {
        fs::create_dir(sandbox.path("back")).unwrap();
        for options in parts {
            restore(&sandbox, options).ok();
        }
        assert_exact(&sandbox);
        fs::remove_dir_all(sandbox.path("back")).unwrap();
    }
}

#[test]
fn a_folder_that_only_receives_a_path_keeps_its_own_mode() {
    let sandbox = archived("", &["file"]);
    run_script(&sandbox, "mkdir -m 700 back; touch back/mine").ok();
    restore(&sandbox, "--path file --overwrite").ok();
    assert_eq!(mode_of(sandbox.path("back")), 0o700);
}

#[test]
fn overwrite_changes_no_file_outside_the_target_through_a_hard_link() {
    let sandbox = archived("", &["file"]);
    restore(&sandbox, "").ok();
    run_script(&sandbox, "chmod 600 back/file; ln back/file outside").ok();
    restore(&sandbox, "--overwrite").ok();
    assert_exact(&sandbox);
    assert_eq!(mode_of(sandbox.path("outside")), 0o600);
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_is_told_once_of_the_owners_that_only_root_can_give() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for name in ["a", "b", "mine"] {
        sandbox.write(name, name);
    }
    for name in ["", "mine"] {
        lchown(sandbox.source(name), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    sandbox.archive();
    for options in ["", "", "--overwrite"] {
        let ran = run_unprivileged(&sandbox, &format!("restore plan.toml --to back --json {options}")).exits(3);
        let report = ran.says("only root").json();
        assert_eq!([&report["without_owner"], &report["problems"]["count"]], [2, 1]);
    }
    run_unprivileged(&sandbox, "restore plan.toml --to back --path mine").ok();
    restore(&sandbox, "").exits(3).says("a: left as it is");
    restore(&sandbox, "--overwrite").ok();
    restore(&sandbox, "").ok();
}

#[test]
fn deep_folders_cost_few_descriptors_and_little_memory() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    // The paths add up to 25 MB. The work grows with that sum, so the greatest depth would take four times as long.
    let name = "d".repeat(200);
    let mut folder = fs::File::open(sandbox.source("")).unwrap();
    for _ in 0..500 {
        rustix::fs::mkdirat(&folder, &name, 0o755.into()).unwrap();
        folder = rustix::fs::openat(&folder, &name, rustix::fs::OFlags::RDONLY, 0.into()).unwrap().into();
    }
    rustix::fs::openat(&folder, "file", rustix::fs::OFlags::CREATE, 0o644.into()).unwrap();
    sandbox.archive();
    let commands = ["restore --to back", "ls", "diff latest latest", "find file", "check"];
    for (command, arguments) in commands.map(|words| words.split_once(' ').unwrap_or((words, ""))) {
        let peak = peak_memory(&sandbox, &format!("{command} plan.toml {arguments}"), Some(256));
        println!("{command} took {peak} KiB");
        assert!(peak < 75 << 10, "{command} took {peak} KiB");
    }
    assert_eq!(run_script(&sandbox, "find back -name file -printf %d; rm -r back source").ok().stdout, "501");
}
