//! Which files an archive splits, what it then uploads, and how their pointers and removals go.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::Value;

use crate::support::files::{flip_byte, let_files_rest, names_in, peak_memory};
use crate::support::sandbox::noise;
use crate::support::vault::{PLAIN, Vault};

const MIB: usize = 1 << 20;
const SPLITTING: &str = "encrypt = false\nsplit-above = '1 MiB'\n";
const REMOVING: &str = "remove-local = true\nremove-after = '0s'\n";

fn number(step: &Value, key: &str) -> usize {
    let value = step["report"][key].as_u64().or(step["counts"][key].as_u64());
    value.unwrap_or(0) as usize
}

#[test]
fn a_huge_file_is_read_once_and_an_insertion_stores_little() {
    let vault = Vault::in_folder(SPLITTING, "");
    let mut bytes = noise(1, 12 * MIB);
    vault.write("disk.img", &bytes);
    // These sort between the file and its stand-in.
    vault.write("disk.img-wal", "log");
    vault.write("disk.img.bak", noise(2, MIB));
    vault.write(format!("{}/{}", "d".repeat(255), "n".repeat(255)), noise(3, MIB));
    let_files_rest();
    let first = vault.archive();
    assert_eq!((number(&first, "split_files"), number(&first, "new_files")), (3, 4));
    assert_eq!(number(&first, "source_bytes_read"), 14 * MIB + 3);

    bytes.splice(100..100, *b"shifts every later byte");
    bytes[6 * MIB] ^= 1;
    vault.write("disk.img", &bytes);
    let second = vault.archive();
    assert_eq!(number(&second, "new_files"), 1);
    assert!(number(&second, "new_bytes") < MIB, "{second:#}");
    vault.assert_restores_source();
    vault.assert_whole();
    assert_eq!(vault.archive()["report"]["changed"], false);
}

#[test]
fn a_file_of_4_mib_is_split_once_it_changes_and_a_photo_stays_whole() {
    let vault = Vault::in_folder(PLAIN, "");
    let mut mailbox = noise(1, 4 * MIB - 1);
    vault.write("inbox", &mailbox);
    vault.write("photo.jpg", noise(2, 5 * MIB));
    vault.write("catalogue", [b"SQLite format 3\0".as_slice(), &noise(3, 4 * MIB - 16)].concat());
    assert_eq!(number(&vault.archive(), "split_files"), 1);

    mailbox.extend(b"a letter");
    vault.write("inbox", &mailbox);
    vault.write("photo.jpg", noise(2, 5 * MIB));
    let second = vault.archive();
    assert_eq!((number(&second, "split_files"), number(&second, "new_files")), (2, 1));

    mailbox.extend(b"another");
    vault.write("inbox", &mailbox);
    assert!(number(&vault.archive(), "new_bytes") <= MIB / 4 + 7);
    vault.assert_restores_source();
}

#[test]
fn no_content_is_uploaded_again_in_another_form_even_without_the_state_folder() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("whole", noise(1, 5 * MIB));
    vault.write("split", "small at first");
    vault.snapshot();
    vault.write("split", noise(2, 6 * MIB));
    vault.snapshot();

    fs::rename(vault.source("split"), vault.source("renamed")).unwrap();
    vault.lose_state();
    let renamed = vault.archive();
    assert_eq!((number(&renamed, "split_files"), number(&renamed, "chunks")), (1, 0));

    vault.set(SPLITTING, "");
    fs::rename(vault.source("whole"), vault.source("moved")).unwrap();
    vault.lose_state();
    let lowered = vault.archive();
    assert_eq!((number(&lowered, "split_files"), number(&lowered, "chunks")), (1, 0));
    vault.assert_restores_source();
}

#[test]
fn holes_are_not_read_and_a_copy_without_them_is_the_same_file() {
    let vault = Vault::in_folder(SPLITTING, "");
    let huge = File::create(vault.source("huge")).unwrap();
    huge.set_len(100_000_000_000).unwrap();
    for place in 0..4 {
        huge.write_all_at(&noise(place, MIB / 4), place * 24_000_000_123).unwrap();
    }
    let step = vault.archive();
    assert!(number(&step, "source_bytes_read") < 4 * MIB && number(&step, "stored_bytes") < 2 * MIB, "{step:#}");
    assert!(peak_memory(&vault, "plan.toml", None) < 128 << 10);

    let small = File::create(vault.source("small")).unwrap();
    small.set_len(20 * MIB as u64).unwrap();
    small.write_all_at(&noise(9, 300_000), 9_999_999).unwrap();
    vault.write("dense", fs::read(vault.source("small")).unwrap());
    vault.archive();
    assert_eq!(vault.chunk_of("small"), vault.chunk_of("dense"));
}

#[test]
fn fast_hash_reads_no_split_file_and_still_heals_a_lost_tar_or_list() {
    let vault = Vault::in_folder(SPLITTING, "fast-hash = true");
    vault.write("file", noise(1, 3 * MIB));
    let_files_rest();
    vault.snapshot();
    assert_eq!(number(&vault.archive(), "source_bytes_read"), 0);

    let list = vault.chunk_of("file").replace("chunks/", "filetrees/");
    let damages: [&dyn Fn(); 3] =
        [&|| vault.delete(&vault.tars()[0]), &|| vault.delete(&list), &|| vault.flip_bit(&list)];
    for damage in damages {
        damage();
        assert_eq!(number(&vault.archive(), "source_bytes_read"), 3 * MIB);
        vault.assert_restores_source();
    }
}

#[test]
fn a_split_file_is_removed_and_its_pointer_can_move_and_outlive_the_state_folder() {
    let vault = Vault::in_folder(SPLITTING, REMOVING);
    vault.write("video", noise(1, 3 * MIB));
    let_files_rest();
    assert_eq!(vault.archive()["report"]["removed"]["count"], 1);

    fs::rename(vault.source("video.pointer.arius"), vault.source("moved.pointer.arius")).unwrap();
    vault.lose_state();
    let moved = vault.archive();
    assert_eq!((number(&moved, "pointer_only"), number(&moved, "bytes")), (1, 3 * MIB));
    vault.run("restore plan.toml --to back").ok();
    assert!(fs::read(vault.path("back/moved")).unwrap() == noise(1, 3 * MIB));

    fs::copy(vault.path("back/moved"), vault.source("moved")).unwrap();
    let_files_rest();
    let again = vault.archive();
    assert_eq!((number(&again, "chunks"), names_in(vault.source(""))), (0, vec!["moved.pointer.arius".into()]));
}

#[test]
fn a_split_file_stays_while_a_piece_or_a_list_has_rotted() {
    for rots_list in [false, true] {
        let vault = Vault::in_folder(SPLITTING, "");
        vault.write("video", noise(1, 3 * MIB));
        vault.snapshot();
        let list = vault.chunk_of("video").replace("chunks/", "filetrees/");
        let blob = if rots_list { list } else { vault.tars().remove(0) };
        flip_byte(vault.path("vault").join(blob), 500);
        vault.set(SPLITTING, REMOVING);
        vault.lose_state();
        let_files_rest();
        vault.run("plan.toml").exits(1).says("not removed");
        assert!(vault.source("video").exists());

        assert_eq!(vault.archive()["report"]["removed"]["count"], 1);
        vault.run("restore plan.toml --to back").ok();
        assert!(fs::read(vault.path("back/video")).unwrap() == noise(1, 3 * MIB));
    }
}

#[test]
fn a_repository_shared_with_arius_splits_nothing() {
    let vault = Vault::in_folder("encrypt = false\nshared-with-arius = true", "");
    vault.write("file", "small at first");
    vault.snapshot();
    vault.write("file", noise(1, 4 * MIB));
    assert_eq!(number(&vault.archive(), "split_files"), 0);
}

#[test]
fn thin_chunks_show_no_length_of_a_piece_and_still_rebuild_the_index() {
    let vault = Vault::in_folder("thin-chunks = true\nsplit-above = '1MiB'", "");
    vault.write("file", noise(1, MIB));
    vault.snapshot();
    let chunks = vault.blobs("chunks/");
    let sizes: Vec<u64> = chunks.iter().filter_map(|blob| blob.metadata.get("original_size")?.parse().ok()).collect();
    assert!(sizes.len() > 3 && sizes.iter().all(|size| *size > 1 << 61), "{sizes:?}");

    for name in [vault.names("chunk-index/"), vault.names("arius-run/bundles/")].concat() {
        vault.delete(&name);
    }
    vault.lose_state();
    vault.run("repair plan.toml").ok();
    vault.assert_whole();
    vault.assert_restores_source();
}
