//! `remove-local`: each condition for deleting a file, and the ways to get it back.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::process::Stdio;

use arius_run::store::{Condition, WriteOptions};

use crate::changes::{before, behind_proxy, is_about_chunk};
use crate::fast_hash::change_without_a_sign;
use crate::support::arius::{AriusWriter, sha256_hex};
use crate::support::files::{
    chmod, let_files_rest, mode_of, names_in, run_script, run_script_with_mounts, set_mtime, set_xattr, snapshot_of,
    text_of,
};
use crate::support::mounts::{Disk, Format, View};
use crate::support::proxy::{Fault, LoggedRequest};
use crate::support::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox, noise};
use crate::support::tree::Tree;

pub const REMOVE: &str = "remove-local = true\nremove-after = '0s'\n";

fn with_photo(job: &str) -> Sandbox {
    let sandbox = Sandbox::with(PLAIN_FOLDER, job);
    sandbox.write("photo", "photo");
    sandbox
}

fn commits_snapshot(seen: &LoggedRequest) -> bool {
    seen.blob.starts_with("snapshots/") && seen.bytes_up > 0
}

#[test]
fn removed_files_keep_their_attributes_in_every_later_snapshot() {
    let sandbox = with_photo(REMOVE);
    sandbox.write("in/tool", noise(1, 3000));
    chmod(sandbox.source("in/tool"), 0o4750);
    set_xattr(sandbox.source("in/tool"), "user.tag", b"red");
    set_mtime(sandbox.source("in/tool"), (-5, 123_456_789));
    fs::hard_link(sandbox.source("photo"), sandbox.source("in/twin")).unwrap();
    symlink("photo", sandbox.source("link")).unwrap();
    let original = Tree::read(&sandbox.source("")).without_folder_times();

    sandbox.run("plan.toml --dry-run").ok().says("would remove 3 files");
    original.assert_equals(&Tree::read(&sandbox.source("")).without_folder_times());
    sandbox.run("plan.toml").ok().says("removed 3 files, freeing");
    assert_eq!(names_in(sandbox.source("")), ["in", "link", "photo.pointer.arius"]);
    assert_eq!(names_in(sandbox.source("in")), ["tool.pointer.arius", "twin.pointer.arius"]);
    assert_eq!(sandbox.archive()["counts"]["write_requests"], 0);

    sandbox.lose_state();
    sandbox.write("later", "later");
    let mut restored = sandbox.restored(&snapshot_of(&sandbox.archive())).without_folder_times();
    restored.0.remove(std::path::Path::new("later")).unwrap();
    original.assert_equals(&restored);
}

#[test]
fn a_restore_into_the_source_brings_a_file_back_and_makes_no_snapshot() {
    let sandbox = with_photo(REMOVE);
    sandbox.write("other", "other");
    sandbox.archive();
    sandbox.run("restore plan.toml --to source --path photo").ok();
    assert_eq!(names_in(sandbox.source("")), ["other.pointer.arius", "photo", "photo.pointer.arius"]);
    assert_eq!(text_of(sandbox.source("photo")), "photo");
    let step = sandbox.archive();
    assert_eq!((&step["counts"]["write_requests"], &step["report"]["removed"]["count"]), (&0.into(), &1.into()));
}

#[test]
fn a_moved_pointer_moves_its_file() {
    let sandbox = with_photo(REMOVE);
    chmod(sandbox.source("photo"), 0o600);
    sandbox.archive();
    fs::rename(sandbox.source("photo.pointer.arius"), sandbox.source("renamed.pointer.arius")).unwrap();
    sandbox.archive();
    sandbox.run("restore plan.toml --to back --no-pointers").ok();
    assert_eq!(names_in(sandbox.path("back")), ["renamed"]);
    assert_eq!((text_of(sandbox.path("back/renamed")), mode_of(sandbox.path("back/renamed"))), ("photo".into(), 0o600));
}

#[test]
fn a_file_stays_until_it_has_been_left_alone_so_a_scanner_can_append() {
    let sandbox = with_photo("remove-local = true");
    // This imitates a copy that keeps the times.
    set_mtime(sandbox.source("photo"), (1_000_000_000, 0));
    sandbox.run("plan.toml").ok().says("kept 1 file, 5 B: too recent");
    File::options().append(true).open(sandbox.source("photo")).unwrap().write_all(b", page two").unwrap();
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(11);
    RunOutput::of(sandbox.command("plan.toml").env("ARIUS_RUN_NOW", later.to_string())).ok().says("removed 1 file");
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(text_of(sandbox.path("back/photo")), "photo, page two");
}

#[test]
fn a_file_that_is_open_for_writing_stays() {
    let sandbox = with_photo(REMOVE);
    let _writer = File::options().append(true).open(sandbox.source("photo")).unwrap();
    assert_eq!(sandbox.archive()["report"]["kept"]["in_use"]["count"], 1);
    assert_eq!(text_of(sandbox.source("photo")), "photo");
}

#[test]
fn a_file_stays_if_a_program_asks_to_write_it_during_its_last_read() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
    let film = sandbox.source("film");
    let asked_in_time = |_| {
        File::create(&film).unwrap().set_len(48 << 20).unwrap();
        let inode = format!(":{} ", film.metadata().unwrap().ino());
        let is_leased = || text_of("/proc/locks").lines().any(|line| line.contains("LEASE") && line.contains(&inode));
        let mut run = sandbox.command("plan.toml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !is_leased() && run.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let opened = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&film).map(drop);
        assert!(run.wait().unwrap().success());
        opened.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    // On a busy machine the read can be over before the lease is seen.
    assert!((0..20).any(asked_in_time));
    assert_eq!(names_in(sandbox.source("")), ["film", "film.pointer.arius"]);
}

#[test]
fn two_scans_under_one_name_can_both_be_restored_for_good() {
    let sandbox = with_photo(REMOVE);
    let first = snapshot_of(&sandbox.archive());
    sandbox.write("photo", "second scan");
    sandbox.archive();
    sandbox
        .configure(&format!("{PLAIN_FOLDER}trash-for = '0s'"), "steps = ['archive', 'cleanup']\nkeep = { last = 1 }");
    sandbox.write("other", "other");
    sandbox.run("plan.toml").ok();
    sandbox.run("cleanup plan.toml").ok();
    sandbox.run("find plan.toml photo").ok().says(&first);
    for (snapshot, content) in [(first.as_str(), "photo"), ("latest", "second scan")] {
        sandbox.run(&format!("restore plan.toml --to back --overwrite --snapshot {snapshot}")).ok();
        assert_eq!(text_of(sandbox.path("back/photo")), content);
    }
}

#[test]
fn nothing_is_removed_unless_the_snapshot_is_committed_under_the_lock() {
    for fault in [Fault::REFUSED, Fault::StealLease] {
        let (sandbox, proxy) = behind_proxy(REMOVE);
        sandbox.write("photo", "photo");
        proxy.times(1, fault, commits_snapshot);
        sandbox.run("plan.toml").exits(1);
        assert_eq!((proxy.fired(), names_in(sandbox.source(""))), (1, vec!["photo".into()]));
    }
}

#[test]
fn nothing_is_removed_if_the_lock_is_lost_while_chunks_are_confirmed() {
    let (sandbox, proxy) = behind_proxy(REMOVE);
    sandbox.write("photo", "photo");
    proxy.times(1, Fault::StealLease, |seen| {
        seen.method == "HEAD" && seen.blob.starts_with("chunks/") && seen.blob.len() == 71
    });
    sandbox.run("plan.toml").exits(1);
    assert_eq!((proxy.fired(), text_of(sandbox.source("photo"))), (1, "photo".into()));
}

#[test]
fn an_edit_after_the_upload_survives() {
    let edits = [
        "echo -n edits > photo",
        "touch -r photo ../time; echo -n edits > photo; touch -r ../time photo",
        "echo -n edits > ../new; touch -r photo ../new; mv ../new photo",
        "chmod 600 photo",
    ];
    for edit in edits {
        let (sandbox, proxy) = behind_proxy(REMOVE);
        sandbox.write("photo", "photo");
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", edit]).current_dir(sandbox.source(""));
        before(&proxy, 1, commits_snapshot, move || drop(RunOutput::of(&mut shell).ok()));
        sandbox.run("plan.toml").exits(3).says("changed after it was archived");
        let edited = text_of(sandbox.source("photo"));
        assert_eq!(edited == "edits", edit.contains("edits"));
        assert_eq!(sandbox.archive()["report"]["removed"]["count"], 1);
        sandbox.run("restore plan.toml --to back").ok();
        assert_eq!(text_of(sandbox.path("back/photo")), edited);
    }
}

#[test]
fn a_cached_hash_is_never_enough_to_remove_a_file() {
    let sandbox = with_photo("");
    let_files_rest();
    sandbox.archive();
    change_without_a_sign(&sandbox, 0);
    let changed = fs::read(sandbox.source("photo")).unwrap();
    sandbox.configure(PLAIN_FOLDER, &format!("{REMOVE}fast-hash = true"));
    sandbox.run("plan.toml").exits(3).says("not removed");
    assert_eq!(sandbox.archive()["report"]["removed"]["count"], 1);
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(fs::read(sandbox.path("back/photo")).unwrap(), changed);
}

#[test]
fn a_file_is_stored_again_first_if_the_store_lost_or_cut_its_chunk() {
    for (size, is_cut) in [(100, false), (100, true), (9000, false), (9000, true)] {
        let (sandbox, proxy) = behind_proxy("");
        sandbox.write("photo", noise(1, size));
        sandbox.archive();
        let store = proxy.store();
        let chunk = store.list("chunks/").map(Result::unwrap).find(|blob| blob.size > 0).unwrap();
        store.delete(&chunk.name).unwrap();
        if is_cut {
            let options = WriteOptions { condition: Condition::Always, metadata: chunk.metadata, ..Default::default() };
            store.put(&chunk.name, "cut".into(), &options).unwrap();
        }
        sandbox.set_manifest(&(text_of(sandbox.path("plan.toml")) + REMOVE));
        assert_eq!(sandbox.archive()["report"]["removed"]["count"], 1);
        sandbox.run("restore plan.toml --to back").ok();
        assert_eq!(fs::read(sandbox.path("back/photo")).unwrap(), noise(1, size));
    }
}

#[test]
fn a_file_stays_if_the_store_loses_its_chunk_during_the_run() {
    let (sandbox, proxy) = behind_proxy(REMOVE);
    sandbox.write("photo", noise(1, 9000));
    let mut is_committed = false;
    proxy.inject(move |seen| {
        is_committed |= commits_snapshot(seen);
        (is_committed && is_about_chunk(seen)).then_some(Fault::Answer(404, "BlobNotFound"))
    });
    sandbox.run("plan.toml").exits(1).says("does not confirm its chunk");
    assert!(sandbox.source("photo").exists());
}

#[test]
fn a_file_stays_if_its_pointer_is_gone_by_the_time_of_the_removal() {
    let (sandbox, proxy) = behind_proxy(REMOVE);
    sandbox.write("photo", "photo");
    let pointer = sandbox.source("photo.pointer.arius");
    before(&proxy, usize::MAX, |seen| seen.method == "HEAD", move || drop(fs::remove_file(&pointer)));
    sandbox.run("plan.toml").exits(3).says("its pointer changed or went missing");
    assert_eq!(names_in(sandbox.source("")), ["photo"]);
}

#[test]
fn a_file_whose_name_is_too_long_for_a_pointer_stays() {
    let sandbox = with_photo(REMOVE);
    let long = "n".repeat(250);
    sandbox.write(&long, "long");
    sandbox.run("plan.toml").exits(3).says(&long).says("kept 1 file, 4 B: no pointer");
    assert_eq!(names_in(sandbox.source("")), [&long, "photo.pointer.arius"]);
}

#[test]
#[ignore = "needs root"]
fn a_file_on_a_full_disk_stays() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
    let script = "mount -t tmpfs -o size=64k none source; head -c 64k /dev/zero > source/photo
                  $RUN plan.toml >&2 || echo exit $?; ls -A source";
    let ran = run_script_with_mounts(&sandbox, script).ok().says("No space left");
    assert_eq!(ran.stdout, "exit 3\nphoto\n");
}

#[test]
fn content_that_lies_only_in_a_tar_of_arius_is_stored_again_first() {
    let sandbox = with_photo(REMOVE);
    let arius = AriusWriter::in_vault(&sandbox, "");
    arius.index(&arius.tar(&[("photo", "wrong")]));
    arius.snapshot(2020, &arius.tree(&arius.file_line("photo", "photo")));
    let step = sandbox.archive();
    assert_eq!((&step["report"]["chunks"], &step["report"]["removed"]["count"]), (&1.into(), &1.into()));
    assert_eq!(text_of(sandbox.source("photo.pointer.arius")), sha256_hex("photo"));
    sandbox.lose_state();
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(text_of(sandbox.path("back/photo")), "photo");

    // Arius's thin chunk still names its own tar, which a repair must not prefer.
    fs::remove_dir_all(sandbox.path("vault/chunk-index")).unwrap();
    sandbox.run("repair plan.toml").ok();
    sandbox.run("restore plan.toml --to repaired").ok();
    assert_eq!(text_of(sandbox.path("repaired/photo")), "photo");
}

#[test]
fn lone_pointers_forbid_a_new_repository_even_with_the_state_folder_lost() {
    let sandbox = with_photo(REMOVE);
    sandbox.archive();
    sandbox.lose_state();
    fs::rename(sandbox.path("vault"), sandbox.path("unplugged")).unwrap();
    sandbox.write("new", "new");
    sandbox.run("plan.toml").exits(1).says("photo is only a pointer").says("--allow-new-repository");
    assert!(!sandbox.path("vault").exists() && sandbox.source("new").exists());
}

#[test]
#[ignore = "needs root"]
fn a_file_that_is_open_for_writing_stays_on_exfat_and_ntfs() {
    for format in [Format::Exfat, Format::Ntfs] {
        let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
        let _disk = Disk::new(format, sandbox.source(""));
        sandbox.write("idle", "idle");
        sandbox.write("photo", "photo");
        let _writer = File::options().append(true).open(sandbox.source("photo")).unwrap();
        assert_eq!(sandbox.archive()["report"]["kept"]["in_use"]["count"], 1);
        assert_eq!(names_in(sandbox.source("")), ["idle.pointer.arius", "photo", "photo.pointer.arius"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_stays_if_it_is_written_beneath_a_fuse_view() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
    fs::create_dir(sandbox.path("disk")).unwrap();
    let _writer = File::create(sandbox.path("disk/photo")).unwrap();
    let _view = View::bindfs(sandbox.path("disk"), sandbox.source(""));
    assert_eq!(sandbox.archive()["report"]["kept"]["in_use"]["count"], 1);
    assert_eq!(names_in(sandbox.path("disk")), ["photo", "photo.pointer.arius"]);
}

#[test]
#[ignore = "needs root and strace"]
fn without_leases_a_file_stays_while_a_writer_is_seen_or_could_be_hidden() {
    const NO_LEASES: &str = "strace -f -o /dev/null -P $PWD/source/photo -e trace=fcntl -e inject=fcntl:error=EINVAL";
    let sandbox = with_photo(REMOVE);
    let writer = File::options().append(true).open(sandbox.source("photo")).unwrap();
    run_script(&sandbox, &format!("{NO_LEASES} $RUN plan.toml")).ok().says("kept 1 file, 5 B: in use");
    drop(writer);

    // This imitates a container, which does not see the host's programs.
    let contained = format!("unshare --pid --fork --mount-proc {NO_LEASES} $RUN plan.toml");
    run_script(&sandbox, &contained).ok().says("kept 1 file, 5 B: too recent");
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(25);
    run_script(&sandbox, &format!("ARIUS_RUN_NOW={later} {contained}")).ok().says("removed 1 file");
}

#[test]
#[ignore = "needs root"]
fn a_pointer_is_not_replaced_by_that_of_a_name_in_another_case() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, REMOVE);
    let _disk = Disk::new(Format::Exfat, sandbox.source(""));
    sandbox.write("SCAN.PDF", "first");
    sandbox.archive();
    sandbox.write("scan.pdf", "second");
    for _ in 0..2 {
        sandbox.run("plan.toml").exits(3).says("scan.pdf: archived and left as it is");
    }
    sandbox.run("restore plan.toml --to back --no-pointers").ok();
    assert_eq!(text_of(sandbox.path("back/SCAN.PDF")), "first");
    assert_eq!(text_of(sandbox.path("back/scan.pdf")), "second");
}

#[test]
#[ignore = "needs strace"]
fn a_removal_that_was_killed_half_way_is_undone() {
    for has_new_scan in [false, true] {
        let sandbox = with_photo(REMOVE);
        let killed =
            "strace -f -o /dev/null -P $PWD/source -e trace=unlinkat -e inject=unlinkat:signal=KILL $RUN plan.toml";
        run_script(&sandbox, killed);
        assert!(names_in(sandbox.source(""))[0].ends_with(".removing"));
        if has_new_scan {
            sandbox.write("photo", "new scan");
        }
        sandbox.archive();
        sandbox.run("restore plan.toml --to back --no-pointers").ok();
        let names: &[&str] = if has_new_scan { &["photo", "photo.recovered"] } else { &["photo"] };
        assert_eq!(names_in(sandbox.path("back")), names);
        assert_eq!(names_in(sandbox.source("")).len(), names.len());
    }
}

#[test]
fn a_removal_that_an_earlier_version_left_half_done_is_undone() {
    let sandbox = with_photo("write-pointers = true");
    sandbox.archive();
    fs::rename(sandbox.source("photo"), sandbox.source(format!(".arius-run-{:032}.removing", 7))).unwrap();
    assert_eq!(sandbox.archive()["report"]["files"], 1);
    assert_eq!(names_in(sandbox.source("")), ["photo", "photo.pointer.arius"]);
}

#[test]
fn a_file_stays_while_its_filetree_or_its_attributes_are_damaged_and_the_next_run_mends_them() {
    for folder in ["vault/filetrees", "vault/arius-run/attributes"] {
        let sandbox = with_photo("remove-local = true\nremove-after = '1d'\n");
        sandbox.archive();
        for name in names_in(sandbox.path(folder)) {
            let blob = sandbox.path(folder).join(name);
            let mut bytes = fs::read(&blob).unwrap();
            // Every run reads the list of the segments, so that one is left whole.
            if String::from_utf8(zstd::decode_all(&bytes[..]).unwrap()).unwrap().contains("photo") {
                *bytes.last_mut().unwrap() ^= 1;
                fs::write(blob, bytes).unwrap();
            }
        }

        sandbox.configure(PLAIN_FOLDER, REMOVE);
        sandbox.run("plan.toml").exits(1).says("is damaged").says("photo: not removed");
        assert_eq!(text_of(sandbox.source("photo")), "photo");

        sandbox.run("plan.toml").ok().says("removed 1 file");
        sandbox.run("restore plan.toml --to restored").ok();
        assert_eq!(text_of(sandbox.path("restored/photo")), "photo");
    }
}

#[test]
fn a_file_stays_while_the_store_has_lost_its_snapshot() {
    let (sandbox, proxy) = behind_proxy(REMOVE);
    sandbox.write("photo", "photo");
    let is_read_back = |seen: &LoggedRequest| seen.method == "GET" && seen.blob.starts_with("snapshots/2");
    proxy.inject(move |seen| if is_read_back(seen) { Some(Fault::Answer(404, "BlobNotFound")) } else { None });
    sandbox.run("plan.toml").exits(1).says("is missing; `arius-run repair`").says("photo: not removed");
    assert_eq!(text_of(sandbox.source("photo")), "photo");
}
