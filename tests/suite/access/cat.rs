//! `cat`, with and without `--tar`.

use std::fs;

use super::{MIB, SPLITTING, in_archive_tier, write_every_kind};
use crate::support::container::Container;
use crate::support::files::{contents_under, run_script};
use crate::support::proxy::Operation;
use crate::support::sandbox::noise;
use crate::support::tree::Tree;
use crate::support::vault::{LARGE, PLAIN, Vault};

#[test]
fn every_file_comes_out_as_it_went_in() {
    let vault = Vault::in_folder(SPLITTING, "");
    write_every_kind(&vault);
    vault.snapshot();
    for path in ["docs/letter.txt", "docs/empty", "large.bin", "split.bin"] {
        let output = vault.command("cat plan.toml").arg(path).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{path}");
        assert!(output.stdout == fs::read(vault.source(path)).unwrap(), "{path}");
    }
    let by_full_path = vault.run(&format!("cat plan.toml {}", vault.source("docs/letter.txt").display()));
    assert_eq!(by_full_path.ok().stdout, "Dear future");
    let cut_short = run_script(&vault, "set -o pipefail; $RUN cat plan.toml split.bin | head -c 10 | wc -c").ok();
    assert_eq!((cut_short.stdout.trim(), cut_short.stderr.as_str()), ("10", ""));
    run_script(&vault, "$RUN cat plan.toml docs/letter.txt > /dev/full").exits(1).says("cannot write the output");
}

#[test]
fn what_is_no_file_is_refused_with_the_way_to_get_it() {
    let vault = Vault::in_folder(PLAIN, "");
    write_every_kind(&vault);
    vault.snapshot();
    for (path, advice) in
        [("docs", "--tar"), (".", "--tar"), ("link", "symlink to"), ("absent", "nothing at"), ("*.bin", "2 paths")]
    {
        assert_eq!(vault.run(&format!("cat plan.toml {path}")).exits(1).says(advice).stdout, "");
    }
    vault.run("restore plan.toml --to -").exits(2).says("arius-run cat");
    assert!(!vault.path("-").exists());
}

#[test]
fn gnu_tar_unpacks_the_source_with_its_attributes() {
    let vault = Vault::in_folder(SPLITTING, "");
    write_every_kind(&vault);
    vault.snapshot();
    let script = "set -o pipefail; mkdir out
        $RUN cat plan.toml . --tar | tar -xpf - -C out --xattrs --warning=no-timestamp";
    run_script(&vault, script).ok();
    Tree::read(&vault.source("")).assert_equals(&Tree::read(&vault.path("out")));

    let names = run_script(&vault, "$RUN cat plan.toml nothing --tar | tar -tf -").ok().stdout;
    assert_eq!(names.trim_end_matches(['/', '\n']), "nothing");
}

#[test]
fn no_byte_of_a_damaged_file_comes_out_and_a_tar_has_the_others() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("bad.bin", noise(1, MIB));
    vault.write("good.bin", noise(2, LARGE));
    vault.snapshot();
    vault.flip_bit(&vault.chunk_of("bad.bin"));
    assert_eq!(vault.run("cat plan.toml bad.bin").exits(1).says("damaged").stdout, "");

    run_script(&vault, "$RUN cat plan.toml . --tar > all.tar").exits(1).says("bad.bin: left out");
    run_script(&vault, "mkdir out; tar -xf all.tar -C out").ok();
    assert_eq!(Vec::from_iter(contents_under(vault.path("out")).into_values()), [noise(2, LARGE)]);
}

#[test]
fn archived_content_fails_before_any_byte_and_is_read_once_a_restore_has_rehydrated_it() {
    let container = Container::in_memory();
    let (proxy, vault) = in_archive_tier(&container, "");
    for words in ["cold.bin", "small/note.txt", ". --tar"] {
        assert_eq!(vault.run(&format!("cat plan.toml {words}")).exits(1).says("arius-run get").stdout, "");
    }
    assert_eq!(proxy.count(Operation::Copy, "chunks"), 0);

    vault.run("restore plan.toml --to out --path small --max-cost 1").exits(75);
    vault.run("cat plan.toml small/note.txt").exits(1).says("being rehydrated");
    proxy.release("chunks-rehydrated/");
    assert_eq!(vault.run("cat plan.toml small/note.txt").ok().stdout, "note");
}
