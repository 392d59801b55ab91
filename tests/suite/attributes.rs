//! A Linux tree comes back exactly as it was.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::FileType;

use crate::support::files::{
    chmod, contents_under, grant, is_root, let_files_rest, make_node, mode_of, mtime_of, names_in, run_script,
    run_unprivileged, set_mtime, set_xattr, snapshot_of,
};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::support::tree::Tree;

pub const ODD_NAMES: [&[u8]; 16] = [
    b"\xfe\xff",
    b"new\nline",
    b"return\r",
    b"back\\slash",
    b"   ",
    b" padded ",
    &[b'n'; 255],
    &[0xff; 255],
    "caf\u{e9}".as_bytes(),
    "cafe\u{301}".as_bytes(),
    "\u{1f600}".as_bytes(),
    "\u{ff21}".as_bytes(),
    "\u{85}".as_bytes(),
    b"c:",
    b"100%=a b",
    b"x.POINTER.arius",
];

fn plain() -> Sandbox {
    Sandbox::with(PLAIN_FOLDER, "")
}

#[track_caller]
fn assert_comes_back(sandbox: &Sandbox) {
    sandbox.archive();
    sandbox.lose_state();
    Tree::read(&sandbox.source("")).assert_equals(&sandbox.restored("latest"));
}

#[test]
fn modes_times_links_and_empty_folders_come_back() {
    let sandbox = plain();
    for (name, mode) in [("private", 0o600), ("setuid", 0o4755), ("setgid", 0o2750), ("in/read-only", 0o444)] {
        sandbox.write(name, name);
        chmod(sandbox.source(name), mode);
    }
    fs::create_dir_all(sandbox.source("empty/within")).unwrap();
    chmod(sandbox.source("empty"), 0o1777);
    fs::hard_link(sandbox.source("private"), sandbox.source("in/link")).unwrap();
    fs::hard_link(sandbox.source("private"), sandbox.source("third")).unwrap();
    sandbox.write("same bytes, no link", "private");
    for (name, target) in [("to-file", "private"), ("to-folder", "in"), ("dangling", "/no/where"), ("loop", "loop")] {
        symlink(target, sandbox.source(name)).unwrap();
    }
    make_node(sandbox.source("fifo"), FileType::Fifo, 0);
    make_node(sandbox.source("socket"), FileType::Socket, 0);
    for (index, name) in (1..).zip(["private", "to-file", "fifo", "empty/within", "empty", "in", ""]) {
        set_mtime(sandbox.source(name), (1_600_000_000 + index, 123_456_780 + index));
    }
    let step = sandbox.archive();
    assert_eq!((&step["report"]["symlinks"], &step["report"]["special_files"]), (&4.into(), &2.into()));
    assert_eq!(step["counts"]["source_files_opened"], 5, "only regular files are opened, and hard links once");
    assert_comes_back(&sandbox);
}

#[test]
#[ignore = "needs root"]
fn owners_devices_and_capabilities_come_back() {
    let sandbox = plain();
    sandbox.write("theirs/tool", "tool");
    symlink("tool", sandbox.source("theirs/link")).unwrap();
    // Numbers that are set aside for local use, so no driver answers to them.
    make_node(sandbox.source("character"), FileType::CharacterDevice, rustix::fs::makedev(60, 1));
    make_node(sandbox.source("block"), FileType::BlockDevice, rustix::fs::makedev(60, 2));
    for (id, name) in (1000..).zip(["theirs", "theirs/tool", "theirs/link", "block"]) {
        lchown(sandbox.source(name), Some(id), Some(id + 500)).unwrap();
    }
    // A change of owner clears both of these, so they must be set after it.
    chmod(sandbox.source("theirs/tool"), 0o6755);
    set_xattr(
        sandbox.source("theirs/tool"),
        "security.capability",
        &[[0, 0, 0, 2, 0, 4].as_slice(), &[0; 14]].concat(),
    );
    set_xattr(sandbox.source("theirs/link"), "trusted.note", b"on a link");
    assert_comes_back(&sandbox);

    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(sandbox.path("back/block").metadata().unwrap().rdev(), rustix::fs::makedev(60, 2));
    run_unprivileged(&sandbox, "restore plan.toml --to mine").exits(3).says("only root can make a device node");
    assert_eq!(mode_of(sandbox.path("mine/theirs/tool")), 0o755, "it must not run as whoever restored it");
}

#[test]
fn extended_attributes_and_acls_come_back_and_none_is_inherited() {
    let sandbox = plain();
    sandbox.write("shared/before", "made before the default ACL");
    sandbox.write("bare/file", "bare");
    make_node(sandbox.source("bare/fifo"), FileType::Fifo, 0);
    grant(sandbox.source("shared"), "default", 1234);
    sandbox.write("shared/after", "inherits");
    sandbox.write("tagged", "tagged");
    grant(sandbox.source("tagged"), "access", 4321);
    set_xattr(sandbox.source("tagged"), "user.a b=%", b"\0\xff\n =");
    set_xattr(sandbox.source("tagged"), "user.empty", b"");
    set_xattr(sandbox.source("tagged"), &format!("user.{}", "n".repeat(250)), &noise(1, 2000));
    set_xattr(sandbox.source("bare"), "user.folder", b"yes");
    assert_comes_back(&sandbox);

    fs::create_dir(sandbox.path("generous")).unwrap();
    grant(sandbox.path("generous"), "default", 999);
    for target in ["generous/new", "generous"] {
        sandbox.run(&format!("restore plan.toml --to {target}")).ok();
        Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path(target)));
        fs::remove_dir_all(sandbox.path("generous/new")).ok();
    }
}

#[test]
fn a_sparse_file_keeps_its_length_and_its_holes() {
    let sandbox = plain();
    for (name, length) in [("small", 1 << 19), ("streamed", 20 << 20)] {
        let file = File::create(sandbox.source(name)).unwrap();
        file.write_all_at(b"island", length / 2 + 1).unwrap();
        file.set_len(length).unwrap();
    }
    sandbox.write("dense", vec![0; 1 << 19]);
    sandbox.archive();
    sandbox.run("restore plan.toml --to back").ok();
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&sandbox.path("back")));
    let allocated = |name| sandbox.path("back").join(name).metadata().unwrap().blocks() * 512;
    assert!(allocated("small") < 1 << 17 && allocated("streamed") < 1 << 17);
    assert!(allocated("dense") >= 1 << 19);
}

#[test]
fn names_of_any_bytes_come_back() {
    let sandbox = plain();
    for name in ODD_NAMES.map(OsStr::from_bytes) {
        sandbox.write(Path::new(name).join(name), name.as_bytes());
        symlink(name, sandbox.source(name).join("link")).unwrap();
    }
    // A file that is named like the stand-in of its neighbour.
    let stand_in = arius_run::format::path::stored_name(b"back\\slash", false, false);
    sandbox.write(Path::new("back\\slash").join(&*stand_in), "impostor");
    assert_comes_back(&sandbox);
}

#[test]
fn times_beyond_the_calendar_come_back_as_far_as_the_file_system_keeps_them() {
    // tmpfs keeps any time, where ext4 stops at 2446.
    let sandbox = plain();
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::remove_dir(sandbox.source("")).unwrap();
    fs::create_dir(memory.path().join("source")).unwrap();
    symlink(memory.path().join("source"), sandbox.path("source")).unwrap();
    for seconds in [-2_147_000_000, -1, 0, 253_402_300_800, 1 << 60, -(1 << 60)] {
        sandbox.write(seconds.to_string(), "dated");
        set_mtime(sandbox.source(seconds.to_string()), (seconds, 999_999_999));
    }
    sandbox.archive();
    // Arius reads only the years 1 to 9999.
    let tree = contents_under(sandbox.path("vault/filetrees")).into_values().next().unwrap();
    let tree = String::from_utf8(zstd::decode_all(&tree[..]).unwrap()).unwrap();
    assert!(tree.contains(" 0001-01-01T") && tree.contains(" 9999-12-3"), "{tree}");
    sandbox.run(&format!("restore plan.toml --to {}/back", memory.path().display())).ok();
    Tree::read(&sandbox.source("")).assert_equals(&Tree::read(&memory.path().join("back")));
    let ran = sandbox.run("restore plan.toml --to on-disk");
    let is_kept = mtime_of(sandbox.path(format!("on-disk/{}", 1i64 << 60))).0 == 1 << 60;
    ran.exits(if is_kept { 0 } else { 3 });
    assert_eq!(mtime_of(sandbox.path("on-disk/-1")), (-1, 999_999_999));
    sandbox.run("ls plan.toml").ok();
    assert!(sandbox.archive()["report"]["snapshot"].is_null());
}

#[test]
fn a_path_longer_than_path_max_comes_back() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "write-pointers = true");
    let name = "d".repeat(250);
    let descend = |root| format!("cd {root}; for _ in {{1..20}}; do mkdir -p {name}; cd {name}; done");
    run_script(&sandbox, &format!("{}; echo deep > file; ln -s file link; ln file twin", descend("source"))).ok();
    sandbox.archive();
    sandbox.run("restore plan.toml --to back").ok();
    let found = run_script(&sandbox, &format!("{}; cat link; stat -c %h twin; ls *.arius", descend("back"))).ok();
    assert_eq!(found.stdout, "deep\n2\nfile.pointer.arius\ntwin.pointer.arius\n");
}

#[test]
fn a_change_of_attributes_makes_a_snapshot_and_one_of_folder_times_does_not() {
    for job in ["", "fast-hash = true"] {
        let sandbox = Sandbox::with(PLAIN_FOLDER, job);
        sandbox.write("folder/file", "file");
        sandbox.write("folder/twin", "file");
        let file = sandbox.source("folder/file");
        let link = sandbox.source("link");
        let changes: [&dyn Fn(); 7] = [
            &|| chmod(&file, 0o600),
            &|| set_xattr(&file, "user.tag", b"red"),
            &|| set_mtime(&file, (5, 1)),
            // This change is below the 100 ns that a filetree keeps.
            &|| set_mtime(&file, (5, 2)),
            &|| chmod(sandbox.source("folder"), 0o700),
            &|| fs::create_dir(sandbox.source("empty")).unwrap(),
            &|| symlink("folder", &link).unwrap(),
        ];
        sandbox.archive();
        for change in changes {
            change();
            let_files_rest();
            let step = sandbox.archive();
            assert_eq!(step["report"]["chunks"], 0);
            Tree::read(&sandbox.source("")).assert_equals(&sandbox.restored(&snapshot_of(&step)));
        }
        set_mtime(sandbox.source("folder"), (7, 7));
        let step = sandbox.archive();
        assert!(step["report"]["snapshot"].is_null());
        assert_eq!(step["counts"]["write_requests"], 0);
    }
}

#[test]
fn one_change_among_many_files_rewrites_few_segments() {
    let sandbox = plain();
    for index in 0..8000 {
        sandbox.write(format!("{}/{index}", index / 500), "");
    }
    sandbox.archive();
    let segments = || names_in(sandbox.path("vault/arius-run/attributes")).len();
    let before = segments();
    assert!(before >= 6, "{before} segments");
    sandbox.write("7/inserted", "new");
    sandbox.archive();
    // These blobs hold the folder's line, the file's line, and the list.
    assert!((2..=3).contains(&(segments() - before)), "{before} became {}", segments());
}

/// Adds, changes or removes one thing.
fn mutate(sandbox: &Sandbox, random: &mut Rng) {
    let paths: Vec<_> = Tree::read(&sandbox.source("")).0.into_keys().map(|path| sandbox.source(path)).collect();
    let of_kind = |is: fn(&fs::Metadata) -> bool| -> Vec<&PathBuf> {
        paths.iter().filter(|path| is(&path.symlink_metadata().unwrap())).collect()
    };
    let folders = of_kind(fs::Metadata::is_dir).into_iter().filter(|path| path.as_os_str().len() < 2000);
    let folder = random.choice(folders.collect::<Vec<_>>()).unwrap();
    let file = random.choice(of_kind(fs::Metadata::is_file));
    let name: Vec<_> = if random.bool() {
        random.choice(ODD_NAMES).unwrap().to_vec()
    } else {
        (0..random.usize(1..5)).map(|_| random.choice(*b"aZ ._-~\x01\xc3\xa9\xee\xf0").unwrap()).collect()
    };
    let new = folder.join(OsStr::from_bytes(&name));
    let any = random.choice(&paths).unwrap();
    let is_free = new.symlink_metadata().is_err();
    let holder = file.filter(|_| random.bool()).unwrap_or(folder);
    match (random.u8(0..15), file) {
        (0..3, _) if is_free => fs::write(new, noise(random.u64(0..4), random.choice([0, 9, 5000]).unwrap())).unwrap(),
        (3..5, _) if is_free => fs::create_dir(new).unwrap(),
        (5, _) if is_free => symlink(OsStr::from_bytes(&name), new).unwrap(),
        (6, Some(file)) if is_free => fs::hard_link(file, new).unwrap(),
        (7, _) if is_free => make_node(new, FileType::Fifo, 0),
        (8, _) => chmod(holder, random.u32(0..0o10000) | 0o700),
        (9, _) => set_xattr(holder, &format!("user.{}", random.u8(0..3)), &name[..name.len().min(40)]),
        (10, _) if random.bool() => grant(holder, "access", random.u32(1..9999)),
        (10, _) => grant(folder, "default", random.u32(1..9999)),
        (11, Some(file)) => File::options().write(true).open(file).unwrap().set_len(random.u64(0..50_000)).unwrap(),
        (12, Some(file)) if is_free => fs::rename(file, new).unwrap(),
        (12, Some(file)) => fs::remove_file(file).unwrap(),
        (13, _) if is_root() => lchown(any, Some(random.u32(0..9999)), Some(random.u32(0..9999))).unwrap(),
        _ => set_mtime(any, (random.i64(-2_000_000_000..2_000_000_000), random.i64(0..1_000_000_000))),
    }
}

#[test]
fn every_snapshot_of_a_random_tree_comes_back() {
    for seed in 0..6 {
        let repository = format!("{PLAIN_FOLDER}bundle-below = '4KiB'");
        let sandbox = Sandbox::with(&repository, &format!("fast-hash = {}", seed % 2 == 0));
        let mut random = Rng::with_seed(seed);
        let mut history = Vec::new();
        for round in 0..3 {
            for _ in 0..50 {
                mutate(&sandbox, &mut random);
            }
            sandbox.write("round", round.to_string());
            let_files_rest();
            history.push((snapshot_of(&sandbox.archive()), Tree::read(&sandbox.source(""))));
        }
        assert!(sandbox.archive()["report"]["snapshot"].is_null(), "seed {seed}");
        sandbox.lose_state();
        for (snapshot, tree) in history {
            println!("seed {seed}, snapshot {snapshot}");
            tree.assert_equals(&sandbox.restored(&snapshot));
        }
    }
}
