//! Split files, read by programs that share no code with this one.

use std::fs;

use super::{IMAGE, SPLIT, STRETCH, grow_image, write_sparse};
use crate::recovery::recover;
use crate::reference::read_as_arius;
use crate::support::arius::sha256_hex;
use crate::support::files::{contents_under, mtime_of, names_in, set_mtime};
use crate::support::sandbox::noise;
use crate::support::vault::Vault;

#[test]
#[ignore = "needs Python"]
fn the_recovery_script_joins_the_pieces() {
    let vault = Vault::in_folder("split-above = '256KiB'", "");
    // This one has enough pieces for lists of lists.
    vault.write("in\\side/back\\slash", noise(1, 1 << 17).repeat(600));
    vault.write("in\\side/twin", noise(2, STRETCH));
    vault.write("twin", noise(2, STRETCH));
    write_sparse(&vault.source("sparse"), 20 << 20, &[5_000_001]);
    set_mtime(vault.source("twin"), (-86_400, 0));
    let snapshot = vault.snapshot();
    recover(&vault, &vault.run("key export plan.toml").ok().stdout, &format!("{snapshot} back")).ok();
    assert!(contents_under(vault.path("back")) == contents_under(vault.source("")));
    assert_eq!(mtime_of(vault.path("back/twin")), (-86_400, 0));
    assert!(super::allocated(&vault.path("back/sparse")) < 2 * STRETCH as u64);
}

#[test]
#[ignore = "needs Python"]
fn the_recovery_script_leaves_out_a_split_file_that_lacks_a_piece() {
    let vault = Vault::in_folder(SPLIT, "");
    vault.write("whole", "whole");
    vault.snapshot();
    let [_, second, third] = grow_image(&vault);
    vault.flip_bit(&second.tar);
    recover(&vault, "", &format!("{} back", third.snapshot)).exits(1).says("back/disk.img' was not restored");
    assert_eq!(names_in(vault.path("back")), ["whole"]);
}

#[test]
#[ignore = "needs the reference material and Python"]
fn the_independent_reader_sees_a_folder_of_parts_that_join_up() {
    let vault = Vault::in_folder("split-above = '256KiB'", "");
    vault.write(IMAGE, [noise(1, STRETCH), vec![0; 5 << 20], noise(2, 1 << 17).repeat(600)].concat());
    vault.write("disk.img.txt", "sorts between a split file's name and its stand-in");
    vault.snapshot();
    let mut parts = read_as_arius(&vault, &vault.run("key export plan.toml").ok().stdout);
    assert!(parts.remove(std::path::Path::new("disk.img.txt")).is_some());

    let image = fs::read(vault.source(IMAGE)).unwrap();
    let mut rest = &image[..];
    for (path, digest) in parts {
        assert!(path.starts_with(format!("{IMAGE}~{}.arius-run", sha256_hex(format!("pieces/{IMAGE}")))));
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let (part, after) = rest.split_at(stem.split_once('-').unwrap().1.parse().unwrap());
        assert_eq!(digest, sha256_hex(part), "{path:?}");
        rest = after;
    }
    assert!(rest.is_empty());
}
