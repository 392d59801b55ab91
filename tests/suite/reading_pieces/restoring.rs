//! Restoring split files, into an empty target and over an older copy.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{
    IMAGE, RESTORE, SPLIT, STRETCH, allocated, archive_image, assert_target_has, behind_proxy, grow_image, sorted,
    take_downloads, write_sparse,
};
use crate::changes::{before, is_about_chunk};
use crate::support::container::Container;
use crate::support::files::{
    chmod, flip_byte, mtime_of, names_in, peak_memory, run_script, set_mtime, set_xattr, text_of,
};
use crate::support::proxy::{LoggedRequest, Operation};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::tree::Tree;
use crate::support::vault::Vault;

#[test]
fn split_files_come_back_with_their_attributes_links_and_pointers() {
    let vault = Vault::in_folder("split-above = '256KiB'", "");
    let repeating = [noise(1, 400_000).repeat(3), vec![0; 300_000], noise(2, 77)].concat();
    vault.write("a/back\\slash", &repeating);
    vault.write("a/twin", &repeating);
    vault.write("a/twin.txt", "sorts between a split file's name and its stand-in");
    vault.write("zeros", vec![0; 5 << 20]);
    fs::hard_link(vault.source("a/twin"), vault.source("link")).unwrap();
    set_xattr(vault.source("zeros"), "user.kind", b"swap");
    chmod(vault.source("zeros"), 0o440);
    set_mtime(vault.source("a/twin"), (-86_400, 5));
    vault.snapshot();
    let key = vault.recovery_key_line();
    vault.set(&key, "");

    assert_eq!(vault.report("restore plan.toml --to out")["restored"]["count"], 5);
    Tree::read(&vault.source("")).assert_equals(&Tree::read(&vault.path("out")));
    assert!(allocated(&vault.path("out/zeros")) >= 5 << 20, "a file without holes got some");

    vault.set(&key, "write-pointers = true");
    let again = vault.report(RESTORE);
    assert_eq!((&again["identical"], &again["pointers_written"]), (&5.into(), &5.into()));
    let identity = fs::read_to_string(vault.path("out/zeros.pointer.arius")).unwrap();
    assert!(vault.has(&format!("filetrees/{}", identity.trim())));
}

#[test]
fn a_piece_that_is_also_a_whole_file_goes_to_both() {
    // The image starts with a piece that ends where the zeros begin, and that is stored as a large chunk.
    let vault = Vault::in_folder(SPLIT, "");
    let head = [noise(1, 19_999), vec![1]].concat();
    vault.write("head", &head);
    vault.snapshot();
    vault.write(IMAGE, [head, vec![0; STRETCH]].concat());
    vault.snapshot();
    vault.assert_restores_source();
}

#[test]
fn a_restore_over_an_older_copy_downloads_only_the_tars_that_it_lacks() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let [_, second, third] = grow_image(&vault);
    let shifted = archive_image(&vault, [b"an insertion that moves every byte".as_slice(), &third.bytes].concat());
    vault.run(&format!("{RESTORE} --snapshot {}", second.snapshot)).ok();
    take_downloads(&proxy);

    vault.run(RESTORE).exits(3).says("--overwrite replaces it");
    assert_target_has(&vault, &second.bytes);
    let quote = &vault.report(&format!("{RESTORE} --overwrite --dry-run"))["quote"];
    assert_eq!(quote["online"]["count"], 2);
    assert_eq!(take_downloads(&proxy), [""; 0]);

    vault.run(&format!("{RESTORE} --overwrite")).ok();
    assert_target_has(&vault, &shifted.bytes);
    assert_eq!(take_downloads(&proxy), sorted([&third.tar, &shifted.tar]));
    vault.run(&format!("{RESTORE} --overwrite")).ok().says("1 identical file");
    assert_eq!(take_downloads(&proxy), [""; 0]);
}

#[test]
fn one_wrong_byte_in_a_copy_with_the_right_size_and_time_is_found() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let [first, _, third] = grow_image(&vault);
    vault.run(RESTORE).ok();
    let copy = vault.path("out").join(IMAGE);
    let mtime = mtime_of(&copy);
    flip_byte(&copy, 10);
    set_mtime(&copy, mtime);
    fs::hard_link(&copy, vault.path("outside")).unwrap();
    take_downloads(&proxy);

    vault.run(&format!("{RESTORE} --overwrite")).ok();
    assert_target_has(&vault, &third.bytes);
    assert_eq!(take_downloads(&proxy), [first.tar]);
    assert_ne!(fs::read(vault.path("outside")).unwrap()[10], third.bytes[10], "the older copy was written to");
}

#[test]
fn what_the_older_copy_loses_after_the_plan_is_downloaded() {
    let (proxy, vault) = behind_proxy("tier = 'hot'", "");
    let [first, second, third] = grow_image(&vault);
    vault.run(&format!("{RESTORE} --snapshot {}", second.snapshot)).ok();
    take_downloads(&proxy);
    let copy = vault.path("out").join(IMAGE);
    let is_about_a_tar = |seen: &LoggedRequest| seen.operation == Operation::Head && is_about_chunk(seen);
    // With a new time this would be an edit, and the file would stay.
    let mtime = mtime_of(&copy);
    before(&proxy, 1, is_about_a_tar, move || {
        flip_byte(&copy, 10);
        set_mtime(&copy, mtime);
    });

    vault.run(&format!("{RESTORE} --overwrite")).ok();
    assert_target_has(&vault, &third.bytes);
    assert_eq!(take_downloads(&proxy), sorted([first.tar, third.tar]));
}

#[test]
fn damage_to_one_tar_costs_only_its_split_file_and_spares_the_older_copy() {
    for harm in [Vault::flip_bit, Vault::delete] {
        let vault = Vault::in_folder(SPLIT, "");
        vault.write("other", noise(9, STRETCH));
        vault.snapshot();
        let [first, second, _] = grow_image(&vault);
        vault.write("../out/disk.img", &first.bytes);
        harm(&vault, &second.tar);

        let ran = vault.run(&format!("{RESTORE} --overwrite --json")).exits(1).says(&second.tar);
        assert_eq!(ran.json()["failed"], 1);
        assert_eq!(names_in(vault.path("out")), [IMAGE, "other"]);
        assert!(fs::read(vault.path("out/disk.img")).unwrap() == first.bytes);
    }
}

#[test]
fn a_restore_follows_pieces_that_a_cleanup_moves_to_another_tar() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let settings = format!("{SPLIT}tier = 'hot'");
    let vault = Vault::behind(&container, &container, &settings, "keep = { last = 1 }\nsteps = ['archive']");
    let long = archive_image(&vault, noise(1, 3 * STRETCH));
    let short = archive_image(&vault, long.bytes[..STRETCH - 1].to_vec());
    fs::copy(vault.path("plan.toml"), vault.path("direct.toml")).unwrap();
    let mut cleanup = vault.command("cleanup direct.toml");
    vault.configure(&format!("{}{settings}", proxy.toml()), "");
    before(
        &proxy,
        1,
        |seen| seen.operation == Operation::Get && seen.blob.starts_with("chunks/"),
        move || {
            tokio::task::block_in_place(|| RunOutput::of(&mut cleanup).ok());
        },
    );

    vault.run(RESTORE).ok();
    assert!(!vault.has(&long.tar), "nothing was repacked");
    assert_target_has(&vault, &short.bytes);
}

#[test]
fn holes_are_neither_written_nor_read() {
    const LENGTH: u64 = 100 << 30;
    let vault = Vault::in_folder(SPLIT, "");
    let offsets = [4096, (40 << 30) + 123];
    write_sparse(&vault.source(IMAGE), LENGTH, &offsets);
    vault.snapshot();
    let restored = vault.path("out").join(IMAGE);
    // Going over 100 GB would take minutes of the processor's time, and the limit ends the process long before.
    let restore = |options: &str| run_script(&vault, &format!("ulimit -t 10; $RUN {RESTORE} {options}")).ok();
    restore("");
    restore("").says("1 identical file");
    flip_byte(&restored, 70 << 30);
    restore("--overwrite").says("restored 1 file");

    let file = File::open(&restored).unwrap();
    assert_eq!(file.metadata().unwrap().len(), LENGTH);
    assert!(allocated(&restored) < 3 * STRETCH as u64);
    let mut found = vec![0; STRETCH];
    for offset in offsets {
        file.read_exact_at(&mut found, offset).unwrap();
        assert!(found == noise(offset, STRETCH));
    }
    file.read_exact_at(&mut found, 70 << 30).unwrap();
    assert!(found.iter().all(|byte| *byte == 0));
}

#[test]
fn more_unfinished_files_than_can_be_open_are_all_restored() {
    let vault = Vault::in_folder(SPLIT, "");
    for number in 0..200 {
        // The zeros are written first, which leaves every file unfinished.
        vault.write(number.to_string(), [noise(number, 100), vec![0; 256 << 10]].concat());
    }
    vault.snapshot();
    peak_memory(&vault, RESTORE, Some(150));
    Tree::read(&vault.source("")).assert_equals(&Tree::read(&vault.path("out")));
}

#[test]
fn a_sibling_is_asked_only_for_the_pieces_that_are_lost() {
    let proxy = Container::in_memory().proxy();
    let vault = Vault::in_folder(SPLIT, "");
    let manifest = text_of(vault.path("plan.toml")).replace("repository = 'main'", "repository = ['main', 'cloud']");
    vault.set_manifest(&format!("{manifest}[repository.cloud]\n{}{SPLIT}tier = 'hot'", proxy.toml()));
    let [_, second, third] = grow_image(&vault);
    vault.flip_bit(&second.tar);
    take_downloads(&proxy);

    vault.run(RESTORE).ok().says("carrying on from the sibling cloud");
    assert_target_has(&vault, &third.bytes);
    assert_eq!(take_downloads(&proxy).len(), 1);
}
