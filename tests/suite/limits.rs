//! A blob past a limit of `docs/format.md` is refused by the real binary, in bounded memory and time.

use std::fs;
use std::os::unix::process::CommandExt;

use arius_run::format::bundle::Member;
use arius_run::format::layout::{BUNDLES, CONFIG, KEYS, LOST, PURGED, SEGMENTS, SHARDS, SNAPSHOTS, TREES};
use arius_run::platform::xattrs_of;
use arius_run::store::Tier;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::arius;
use crate::support::files::{names_in, set_xattr};
use crate::support::forge::{Forge, plain_hash, with_checksum, without_checksum};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};

const MEMORY: u64 = 400 << 20;
const CPU_SECONDS: u64 = 20;
/// Room for the longest filetree, which is read through a temporary file.
const LARGEST_FILE: u64 = 1100 << 20;
pub const CHECK: &str = "check plan.toml --read-data";
pub const RESTORE: &str = "restore plan.toml --to restored";
pub const TIME: &str = "2023-11-14T22:13:20.0000000+00:00";

/// Past any cap the process dies of a signal, which fails the test.
#[track_caller]
pub fn capped(sandbox: &Sandbox, words: &str) -> RunOutput {
    let mut command = sandbox.command(words);
    let caps = [(Resource::Data, MEMORY), (Resource::Cpu, CPU_SECONDS), (Resource::Fsize, LARGEST_FILE)];
    let cap = |(resource, most)| setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            for limit in caps {
                cap(limit)?;
            }
            Ok(())
        })
    };
    // Each thread's stack counts as memory, so the cap must not depend on the number of cores.
    let ran = RunOutput::of(command.env("RAYON_NUM_THREADS", "2"));
    let RunOutput { code, stderr, .. } = &ran;
    assert!(matches!(code, Some(0 | 1 | 3)) && !stderr.contains("panicked"), "{words}: {code:?}\n{stderr:.2000}");
    ran
}

#[track_caller]
pub fn every_command_ends(sandbox: &Sandbox) {
    let readers = ["snapshots plan.toml", "ls plan.toml", "find plan.toml *", "stats plan.toml", CHECK, RESTORE];
    let writers = ["plan.toml", "diff plan.toml", "cleanup plan.toml", "repair plan.toml --drop-lost", "plan.toml"];
    for words in readers.into_iter().chain(writers) {
        capped(sandbox, words);
    }
}

/// 2 MB that decode to 64 GiB.
pub fn bomb() -> Vec<u8> {
    zstd::bulk::compress(&vec![b'a'; 16 << 20], 1).unwrap().repeat(4096)
}

fn file_line(name: &str) -> String {
    format!("{} F {TIME} {TIME} {name}\n", plain_hash(b"small"))
}

pub fn set_root(forge: &Forge, root: String) {
    forge.edit_snapshot(|snapshot| snapshot["rootHash"] = root.into());
}

#[test]
fn costly_key_derivations_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "content");
    let snapshot = sandbox.archive()["report"]["snapshot"].as_str().unwrap().to_owned();
    sandbox.lose_state();
    let path = sandbox.path(format!("vault/{SNAPSHOTS}{snapshot}"));
    let mut body = fs::read(&path).unwrap();
    body[22..26].copy_from_slice(&10_000_001u32.to_le_bytes());
    fs::write(path, body).unwrap();
    capped(&sandbox, RESTORE).exits(1).says("the limit is 10000000");

    let key = String::from_utf8(without_checksum(&fs::read(sandbox.path("vault").join(KEYS[0])).unwrap())).unwrap();
    for (field, usual, costly) in [("memoryKib", 65536, 262_145), ("passes", 3, u32::MAX), ("lanes", 4, 17)] {
        let forged = key.replace(&format!("\"{field}\":{usual}"), &format!("\"{field}\":{costly}"));
        for name in KEYS {
            fs::write(sandbox.path("vault").join(name), with_checksum(forged.as_bytes())).unwrap();
        }
        capped(&sandbox, RESTORE).exits(1).says("recovery key");
    }
}

#[test]
fn an_oversized_config_or_key_is_not_read() {
    for names in [&[CONFIG][..], &KEYS] {
        let sandbox = Sandbox::new();
        sandbox.write("file", "content");
        sandbox.archive();
        for name in names {
            fs::File::create(sandbox.path("vault").join(name)).unwrap().set_len(8 << 30).unwrap();
        }
        capped(&sandbox, CHECK).exits(1).says("too long");
    }
}

#[test]
fn a_huge_zstd_window_is_refused() {
    let forge = Forge::new();
    // A frame with a window of 256 MiB and one empty block.
    let frame = [0x28, 0xb5, 0x2f, 0xfd, 0, (28 - 10) << 3, 1, 0, 0];
    forge.set_body(&format!("chunks/{}", plain_hash(Forge::LARGE.as_bytes())), &frame);
    capped(&forge.0, RESTORE).exits(1).says("too much memory");
}

#[test]
fn a_bomb_in_place_of_any_metadata_is_refused() {
    let bomb = bomb();
    for prefix in [SNAPSHOTS, SHARDS, BUNDLES, SEGMENTS] {
        let forge = Forge::new();
        for name in &forge.names(prefix) {
            forge.set_body(name, &bomb);
        }
        capped(&forge.0, CHECK).exits(1).says("more than the limit");
        every_command_ends(&forge.0);
    }
    for (name, reader) in [(PURGED.into(), CHECK), (format!("{LOST}{}", plain_hash(b"job photos")), "plan.toml")] {
        let forge = Forge::new();
        forge.set_body(&name, &bomb);
        capped(&forge.0, reader);
        every_command_ends(&forge.0);
    }
}

#[test]
fn a_bomb_in_place_of_an_attribute_segment_is_refused() {
    let forge = Forge::new();
    let segment = forge.names(SEGMENTS).into_iter().find(|name| forge.text(name).starts_with("d ")).unwrap();
    forge.set_body(&segment, &bomb());
    capped(&forge.0, RESTORE).exits(1).says("more than the limit");
    assert_eq!(fs::read(forge.0.path("restored/small")).unwrap(), b"small");
}

#[test]
fn a_bomb_in_place_of_a_filetree_is_refused() {
    let forge = Forge::new();
    forge.set_body(&forge.names(TREES)[0], &bomb());
    capped(&forge.0, RESTORE).exits(1).says("more than the limit");
}

#[test]
fn a_bomb_in_place_of_a_chunk_is_refused() {
    let member = |content: &[u8]| Member { content: plain_hash(content), size: (8 << 30) - 1 }.header();
    // Alone, as a member that is wanted, and as one that is not.
    for header in [Default::default(), member(b"small"), member(b"other")] {
        let forge = Forge::new();
        let body = [zstd::bulk::compress(&header, 1).unwrap(), bomb()].concat();
        let chunks = forge.names("chunks/").into_iter().filter(|name| !name.contains("repair"));
        for name in chunks {
            forge.set_body(&name, &body);
        }
        let ran = capped(&forge.0, RESTORE).exits(1).says(if header.is_empty() { "not restored" } else { "limit" });
        assert_eq!(fs::read_dir(forge.0.path("restored")).unwrap().count(), 0, "{ran:?}");
        every_command_ends(&forge.0);
    }
}

/// Leaves the snapshot as Arius writes it.
fn drop_attributes(forge: &Forge) {
    forge.edit_snapshot(|snapshot| drop(snapshot.as_object_mut().unwrap().remove("ariusRun")));
}

#[test]
fn a_bomb_in_place_of_a_large_chunk_is_refused_without_attributes() {
    let forge = Forge::new();
    drop_attributes(&forge);
    forge.set_body(&format!("chunks/{}", plain_hash(Forge::LARGE.as_bytes())), &bomb());
    capped(&forge.0, RESTORE).exits(1).says("large: not restored");
    assert_eq!(names_in(forge.0.path("restored")), ["small"]);
}

#[test]
fn a_large_chunk_whose_size_arius_understated_is_whole() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let arius = arius::AriusWriter::in_vault(&sandbox, "");
    let content = noise(1, 1000).repeat(200);
    let hash = arius.hash(&content);
    let body = arius.encode(&content);
    let stored = body.len().to_string();
    let metadata = [("arius_type", "large"), ("original_size", "9"), ("chunk_size", &stored)];
    arius.put(&format!("chunks/{hash}"), body, Tier::Hot, &metadata);
    arius.index(&[format!("{hash} 9 {stored} 1")]);
    arius.snapshot(2020, &arius.tree(&arius.file_line("link", &content)));
    capped(&sandbox, RESTORE).ok();
    assert!(fs::read(sandbox.path("restored/link")).unwrap() == content);
    capped(&sandbox, CHECK).ok();
}

#[test]
fn an_endless_filetree_line_is_refused() {
    let forge = Forge::new();
    set_root(&forge, forge.add(TREES, &file_line(&"n".repeat(3 << 20))));
    capped(&forge.0, RESTORE).exits(1).says("over the limit of 4096");
    every_command_ends(&forge.0);
}

#[test]
fn a_tree_that_is_too_deep_is_refused() {
    let forge = Forge::new();
    let leaf = forge.add(TREES, &file_line("file"));
    set_root(&forge, (0..1010).fold(leaf, |below, _| forge.add(TREES, &format!("{below} D d/\n"))));
    for words in [CHECK, "restore plan.toml --to restored --dry-run", "ls plan.toml"] {
        capped(&forge.0, &format!("{words} --json")).exits(1).says("deeper than the limit of 1000");
    }
    for words in ["find plan.toml file", "stats plan.toml", "plan.toml", "diff plan.toml", "cleanup plan.toml"] {
        capped(&forge.0, words);
    }
}

#[test]
fn trees_that_expand_exponentially_are_refused() {
    let missing = format!("{} F {TIME} {TIME} file\n", plain_hash(b"missing"));
    // 30 levels stay under 2^32 entries.
    for (leaf, levels) in [("", 70), (&missing, 70), (&missing, 30)] {
        let forge = Forge::new();
        let doubled = |below, _| forge.add(TREES, &format!("{below} D a/\n{below} D b/\n"));
        set_root(&forge, (0..levels).fold(forge.add(TREES, leaf), doubled));
        forge.edit_snapshot(|snapshot| snapshot["fileCount"] = u64::MAX.into());
        capped(&forge.0, RESTORE).exits(1).says("expands to more than the limit");
        assert!(!forge.0.path("restored").exists());
        every_command_ends(&forge.0);
    }
}

#[test]
fn many_equal_folders_are_no_forgery() {
    let forge = Forge::new();
    let tenfold = |below, _| forge.add(TREES, &(0..10).map(|name| format!("{below} D {name}/\n")).collect::<String>());
    set_root(&forge, (0..4).fold(forge.add(TREES, &file_line("file")), tenfold));
    drop_attributes(&forge);
    capped(&forge.0, "restore plan.toml --to restored --dry-run").ok().says("10,000 files");
}

#[test]
#[ignore = "needs /dev/shm on Linux 6.6, whose files hold any number of extended attributes"]
fn extended_attributes_are_kept_up_to_the_limit_and_named_past_it() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    for name in ["source", "restored"] {
        let _ = fs::remove_dir(sandbox.path(name));
        fs::create_dir(memory.path().join(name)).unwrap();
        std::os::unix::fs::symlink(memory.path().join(name), sandbox.path(name)).unwrap();
    }
    // 128 of these make 8 MiB with their names, and each byte is escaped as three.
    let value = [0xff; (64 << 10) - "user.000".len()];
    for name in ["at", "over"] {
        sandbox.write(name, name);
        for number in 0..128 {
            set_xattr(sandbox.source(name), &format!("user.{number:03}"), &value);
        }
    }
    set_xattr(sandbox.source("over"), "user.x", b"");
    let ran = capped(&sandbox, "plan.toml").exits(3).says("over: its extended attributes were left out");
    assert!(!ran.stderr.contains("at: its"), "{ran:?}");

    capped(&sandbox, RESTORE).exits(3).says("over: the snapshot lacks its extended attributes");
    let xattrs = |path| xattrs_of(&fs::File::open(sandbox.path(path)).unwrap()).unwrap();
    assert!(xattrs("restored/at") == xattrs("source/at"));
    assert!(xattrs("restored/over").is_empty());
    assert_eq!(fs::read(sandbox.path("restored/over")).unwrap(), b"over");
}

#[test]
fn huge_numbers_in_a_snapshot_are_survived() {
    let forge = Forge::new();
    forge.edit_snapshot(|snapshot| {
        snapshot["fileCount"] = u64::MAX.into();
        snapshot["originalSize"] = u64::MAX.into();
        snapshot["ariusRun"]["sequence"] = u64::MAX.into();
    });
    every_command_ends(&forge.0);
    forge.0.write("new", "new");
    capped(&forge.0, "plan.toml --allow-shrink").ok();
    forge.0.assert_restores_source();
    every_command_ends(&forge.0);
}

#[test]
fn huge_sizes_in_shards_manifests_and_attributes_are_survived() {
    let inflate = |text: String, fields: &[usize]| -> String {
        let line = |line: &str| {
            let mut words: Vec<_> = line.split(' ').map(String::from).collect();
            for at in fields.iter().map(|from_end| line.split(' ').count() - 1 - from_end) {
                words[at] = words[at].parse::<u64>().map_or(words[at].clone(), |_| u64::MAX.to_string());
            }
            words.join(" ") + "\n"
        };
        text.lines().map(line).collect()
    };
    for (prefix, fields) in [(SHARDS, &[1, 2][..]), (SHARDS, &[2]), (BUNDLES, &[0])] {
        let forge = Forge::new();
        for name in &forge.names(prefix) {
            forge.set_text(name, &inflate(forge.text(name), fields));
        }
        if prefix == BUNDLES {
            fs::remove_dir_all(forge.0.path("vault").join(SHARDS)).unwrap();
        }
        every_command_ends(&forge.0);
    }
    let forge = Forge::new();
    let most = u64::MAX;
    let lines = format!("f 0644 0 0 {} 0 {most} large sparse=1\nf 0644 0 0 {} 1 {most} small\n", i64::MAX, i64::MIN);
    let list = forge.add(SEGMENTS, &format!("{} \n", forge.add(SEGMENTS, &format!("d 0755 0 0 0 0 0 .\n{lines}"))));
    forge.edit_snapshot(|snapshot| snapshot["ariusRun"]["attributes"] = list.into());
    every_command_ends(&forge.0);
}
