//! An archive notices chunks that are gone, and stores them again by itself.

use crate::removal::REMOVE;
use crate::support::files::{flip_byte, let_files_rest};
use crate::support::sandbox::noise;
use crate::support::vault::{LARGE, PLAIN, Vault};

fn archived(repository: &str, job: &str) -> Vault {
    let vault = Vault::in_folder(&format!("{PLAIN}{repository}"), job);
    vault.write("large", noise(1, 2 * LARGE));
    vault.write("small", noise(2, LARGE / 2));
    let_files_rest();
    vault.archive();
    vault
}

fn data_chunks(vault: &Vault) -> [String; 2] {
    [vault.chunk_of("large"), vault.tars().remove(0)]
}

#[test]
fn chunks_that_are_gone_or_cut_are_stored_again() {
    for (repository, job) in [("", ""), ("", "fast-hash = true"), ("thin-chunks = true", "")] {
        for is_cut in [false, true] {
            let vault = archived(repository, job);
            for chunk in data_chunks(&vault) {
                if is_cut {
                    vault.edit(&chunk, |body, _| body.truncate(10));
                } else {
                    vault.delete(&chunk);
                }
            }
            assert_eq!(vault.archive()["report"]["chunks"], 2);
            vault.assert_restores_source();
            vault.assert_whole();
            assert_eq!(vault.archive()["counts"]["write_requests"], 0);
        }
    }
}

#[test]
fn chunks_that_check_found_damaged_are_stored_again() {
    let vault = archived("", "");
    for chunk in data_chunks(&vault) {
        vault.flip_bit(&chunk);
    }
    vault.run("check plan.toml --read-data").exits(1);
    assert_eq!(vault.archive()["report"]["chunks"], 2);
    assert_eq!(vault.archive()["counts"]["write_requests"], 0);
    vault.run("check plan.toml").ok();
    vault.assert_restores_source();
}

#[test]
fn a_lone_pointer_whose_chunk_is_gone_is_named() {
    let vault = archived("", REMOVE);
    vault.delete(&vault.chunk_of("large"));
    vault.run("plan.toml").exits(3).says("large.pointer.arius").says("gone or damaged");
}

#[test]
fn a_file_is_removed_only_once_its_chunk_has_been_read_back() {
    for name in ["large", "small"] {
        let vault = archived("", "");
        let [large, tar] = data_chunks(&vault);
        let content = std::fs::read(vault.source(name)).unwrap();
        flip_byte(vault.path("vault").join(if name == "large" { large } else { tar }), 1000);
        vault.set(PLAIN, REMOVE);
        vault.run("plan.toml").exits(1).says("does not confirm its chunk");
        assert!(vault.source(name).exists());

        assert_eq!(vault.archive()["report"]["removed"]["count"], 1);
        vault.run("restore plan.toml --to back").ok();
        assert_eq!(std::fs::read(vault.path("back").join(name)).unwrap(), content);
    }
}
