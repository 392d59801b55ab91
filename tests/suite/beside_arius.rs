//! Reading what Arius wrote, and writing beside it.

use std::fs;
use std::os::unix::fs::symlink;

use arius_run::store::{Blob, Tier};

use crate::changes::is_about_chunk;
use crate::support::arius::{AriusWriter, sha256_hex};
use crate::support::container::Container;
use crate::support::files::{mtime_of, snapshot_of, text_of};
use crate::support::proxy::Fault;
use crate::support::sandbox::{FOLDER, PLAIN_FOLDER, Sandbox, noise};

const LARGE: usize = 1 << 20;

/// A container with one snapshot of Arius's, and a source that has the same file.
fn taken_over(container: &Container, repository: &str) -> (Sandbox, AriusWriter) {
    let sandbox = Sandbox::with(&format!("{}tier = 'hot'\nencrypt = false\n{repository}", container.toml()), "");
    let arius = AriusWriter::new(container.store(), "");
    arius.repository(2020, &[("old", "old")]);
    sandbox.write("old", "old");
    (sandbox, arius)
}

fn chunk_of(arius: &AriusWriter, content: impl AsRef<[u8]>) -> Blob {
    arius.store.head(&format!("chunks/{}", arius.hash(content))).unwrap().unwrap()
}

#[test]
fn trees_with_crlf_and_other_time_forms_restore() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let arius = AriusWriter::in_vault(&sandbox, "");
    arius.repository(2020, &[("a", "a"), ("b", "b")]);
    let inner = arius.tree(&arius.file_line("trailing space ", "a").replace('\n', "\r\n"));
    let dated = format!("{} F 2020-01-01T00:00:00Z 1970-01-01T02:00:01.5+02:00 b", arius.hash("b"));
    arius.snapshot(2021, &arius.tree(&format!("{inner} D in/\r\n\r\n{dated}")));
    sandbox.run("restore plan.toml --to back").ok();
    assert_eq!(text_of(sandbox.path("back/in/trailing space ")), "a");
    assert_eq!(mtime_of(sandbox.path("back/in/trailing space ")), (1_700_000_000, 123_456_700));
    assert_eq!(mtime_of(sandbox.path("back/b")), (1, 500_000_000));
    sandbox.run("check plan.toml --read-data").ok();
}

#[test]
fn with_no_config_the_passphrase_must_open_a_blob_before_any_write() {
    let sandbox = Sandbox::with(&format!("{FOLDER}\npassphrase = 'wrong'"), "");
    let arius = AriusWriter::in_vault(&sandbox, "right");
    arius.repository(2020, &[("old", "old")]);
    sandbox.write("old", "old");
    let before = arius.names("");
    sandbox.run("plan.toml").exits(1).says("wrong passphrase");
    sandbox.configure(PLAIN_FOLDER, "");
    sandbox.run("plan.toml").exits(1).says("is encrypted");
    assert_eq!(arius.names(""), before);
    sandbox.configure(&format!("{FOLDER}\npassphrase = 'right'"), "");
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
}

#[test]
fn symlinks_that_arius_followed_are_named_once() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    AriusWriter::in_vault(&sandbox, "").repository(2020, &[("followed", "photo"), ("photo", "photo")]);
    sandbox.write("photo", "photo");
    symlink("photo", sandbox.source("followed")).unwrap();
    symlink(".", sandbox.source("skipped")).unwrap();
    let ran = sandbox.run("plan.toml --json").ok().says("followed: Arius followed this symlink");
    assert_eq!(ran.first_step()["report"]["followed_symlinks"], serde_json::json!(["followed"]));
    assert_eq!(sandbox.archive()["report"]["followed_symlinks"], serde_json::json!([]));
}

#[test]
fn thin_chunks_are_written_on_request_and_the_marker_where_they_are_not() {
    for (setting, has_thin) in [("", false), ("thin-chunks = true", true), ("shared-with-arius = true", true)] {
        let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}{setting}"), "");
        sandbox.write("small", "small");
        sandbox.archive();
        let arius = AriusWriter::in_vault(&sandbox, "");
        assert_eq!(arius.names("chunks/0-").is_empty(), has_thin);
        assert_eq!(arius.names(&format!("chunks/{}", sha256_hex("small"))).len(), usize::from(has_thin));
        if has_thin {
            let Blob { size, metadata, .. } = chunk_of(&arius, "small");
            let tar = arius.store.head(&format!("chunks/{}", metadata["parent_chunk_hash"])).unwrap().unwrap();
            assert_eq!((size, &*metadata["arius_type"], &*metadata["original_size"]), (0, "thin", "5"));
            assert_eq!((&*tar.metadata["arius_type"], &metadata["chunk_size"]), ("tar", &tar.size.to_string()));
        }
    }
}

#[test]
fn a_repository_that_arius_began_is_shared_unless_the_manifest_says_otherwise() {
    let container = Container::in_memory();
    let (sandbox, arius) = taken_over(&container, "");
    sandbox.write("below", noise(1, LARGE - 1));
    sandbox.write("at", noise(2, LARGE));
    sandbox.archive();
    assert_eq!(chunk_of(&arius, noise(1, LARGE - 1)).metadata["arius_type"], "thin");
    assert_eq!(chunk_of(&arius, noise(2, LARGE)).metadata["arius_type"], "large");
    assert_eq!(arius.names("chunks/0-"), [""; 0]);

    let manifest = text_of(sandbox.path("plan.toml"));
    sandbox.set_manifest(&format!("{manifest}steps = ['archive', 'cleanup']\nkeep = {{ last = 1 }}"));
    sandbox.write("at", "replaced");
    let before = [arius.names("snapshots/"), arius.names("chunks/"), arius.names("filetrees/")].concat();
    assert_ne!(sandbox.run("plan.toml").says("shared").code, Some(0));
    assert!(before.iter().all(|name| arius.store.head(name).unwrap().is_some()));

    let second_job = manifest.replace("job.photos", "job.music");
    sandbox.set_manifest(&second_job);
    sandbox.run("plan.toml").exits(1).says("holds one job");
    sandbox.set_manifest(&second_job.replace("encrypt = false", "encrypt = false\nshared-with-arius = false"));
    sandbox.archive();
}

#[test]
fn in_a_shared_repository_names_only_grow_and_a_snapshot_follows_every_change_of_the_index() {
    let proxy = Container::in_memory().proxy();
    let (sandbox, arius) = taken_over(&proxy, "");
    let ahead = arius.repository(2090, &[("old", "old")]);
    let latest = || arius.names("snapshots/").pop().unwrap();
    assert!(snapshot_of(&sandbox.archive()) > ahead);

    // The index changes and the snapshot fails. By the next run the source is as it was.
    let before = latest();
    sandbox.write("passing", "passing");
    proxy.times(1, Fault::REFUSED, |seen| seen.blob.starts_with("snapshots/") && seen.bytes_up > 0);
    sandbox.run("plan.toml").exits(1);
    fs::remove_file(sandbox.source("passing")).unwrap();
    sandbox.archive();
    assert!(latest() > before);

    let before = latest();
    assert_eq!(sandbox.archive()["counts"]["write_requests"], 0);
    arius.store.delete(&format!("chunk-index/{}", &arius.hash("old")[..2])).unwrap();
    sandbox.run("repair plan.toml").ok();
    assert!(latest() > before);
    sandbox.assert_restores_source();
}

#[test]
fn a_chunk_that_was_committed_but_not_indexed_is_reused_even_in_the_archive_tier() {
    let (sandbox, arius) = taken_over(&Container::on_azurite(), "");
    let contents = [(1, Tier::Cool), (2, Tier::Archive)].map(|(seed, tier)| {
        sandbox.write(seed.to_string(), noise(seed, LARGE));
        arius.large(&noise(seed, LARGE), tier);
        noise(seed, LARGE)
    });
    let etags = || contents.each_ref().map(|content| chunk_of(&arius, content).etag);
    let before = etags();
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
    assert_eq!(etags(), before);
    sandbox.run("check plan.toml").ok();
    sandbox.run("restore plan.toml --to back --path 1").ok();
}

#[test]
fn an_archived_chunk_that_lands_just_before_ours_counts_as_already_there() {
    let proxy = Container::on_azurite().proxy().like_azure();
    let (sandbox, arius) = taken_over(&proxy, "");
    sandbox.write("film", noise(1, LARGE));
    arius.large(&noise(1, LARGE), Tier::Archive);
    proxy.times(1, Fault::Answer(404, "BlobNotFound"), is_about_chunk);
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
    assert!(proxy.requests().iter().any(|seen| seen.bytes_up >= LARGE));
    assert_eq!(chunk_of(&arius, noise(1, LARGE)).tier, Tier::Archive);
    sandbox.run("check plan.toml").ok();
}

#[test]
fn debris_is_replaced_and_a_thin_chunk_never_passes_for_a_large_one() {
    let (sandbox, arius) = taken_over(&Container::on_azurite(), "");
    let name = |seed| format!("chunks/{}", arius.hash(noise(seed, LARGE)));
    arius.put(&name(1), b"half an upload".into(), Tier::Cool, &[]);
    arius.put(&name(2), b"half an upload".into(), Tier::Archive, &[]);
    let parent = arius.hash("no such tar");
    arius.put(&name(3), Vec::new(), Tier::Cool, &[("arius_type", "thin"), ("parent_chunk_hash", &parent)]);
    for seed in 1..=3 {
        sandbox.write(seed.to_string(), noise(seed, LARGE));
    }
    assert_eq!(sandbox.archive()["report"]["chunks"], 3);
    sandbox.assert_restores_source();
}

#[test]
fn a_bare_chunk_with_a_sidecar_or_an_index_entry_is_not_debris() {
    let container = Container::in_memory();
    let (sandbox, arius) = taken_over(&container, "");
    let with_sidecar = noise(1, LARGE);
    let indexed = noise(2, LARGE);
    arius.index(&[arius.large(&indexed, Tier::Hot)]);
    for (name, content) in [("migrated", &with_sidecar), ("indexed", &indexed)] {
        arius.put(&format!("chunks/{}", arius.hash(content)), arius.encode(content), Tier::Cool, &[]);
        sandbox.write(name, content);
    }
    let size = LARGE.to_string();
    let stored = arius.encode(&with_sidecar).len().to_string();
    let metadata = [("arius_type", "large"), ("original_size", &size), ("chunk_size", &stored)];
    arius.put(&format!("chunks-v5legacy-metadata/{}", arius.hash(&with_sidecar)), Vec::new(), Tier::Cool, &metadata);
    let etags = || [&with_sidecar, &indexed].map(|content| chunk_of(&arius, content).etag);
    let before = etags();
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
    sandbox.assert_restores_source();

    arius.store.delete(&format!("chunk-index/{}", &arius.hash(&with_sidecar)[..2])).unwrap();
    sandbox.run("repair plan.toml").ok();
    sandbox.assert_restores_source();
    assert_eq!(etags(), before);
}

#[test]
fn debris_under_a_small_files_name_gives_way_to_its_thin_chunk() {
    let container = Container::in_memory();
    let (sandbox, arius) = taken_over(&container, "");
    arius.put(&format!("chunks/{}", arius.hash("small")), Vec::new(), Tier::Cool, &[]);
    sandbox.write("small", "small");
    sandbox.archive();
    assert_eq!(chunk_of(&arius, "small").metadata["arius_type"], "thin");
}
