//! Files that change between their hashing and their upload.

use std::fs;

use crate::support::container::Container;
use crate::support::files::{contents_under, flip_byte, make_node, names_in, snapshot_of};
use crate::support::proxy::{LoggedRequest, Proxy};
use crate::support::sandbox::{Sandbox, noise};

/// A file of this size is too big to be kept in memory, so it is read twice.
const STREAMED: usize = 16 << 20;

pub fn behind_proxy(job: &str) -> (Sandbox, Proxy) {
    let proxy = Container::in_memory().proxy();
    (Sandbox::with(&(proxy.toml() + "tier = 'hot'\nencrypt = false\nbundle-below = '4KiB'"), job), proxy)
}

/// Runs `action` just before each of the first `times` requests that match.
pub fn before(
    proxy: &Proxy,
    mut times: usize,
    matches: fn(&LoggedRequest) -> bool,
    mut action: impl FnMut() + Send + 'static,
) {
    proxy.inject(move |seen| {
        if times > 0 && matches(seen) {
            times -= 1;
            action();
        }
        None
    });
}

/// The first such request for a content comes after its hashing and before its upload.
pub fn is_about_chunk(seen: &LoggedRequest) -> bool {
    seen.blob.strip_prefix("chunks/").is_some_and(|name| name.len() == 64)
}

#[test]
fn a_file_that_is_read_once_is_stored_as_it_was_hashed() {
    for size in [100, 9000] {
        let (sandbox, proxy) = behind_proxy("fast-hash = true");
        sandbox.write("file", noise(1, size));
        let file = sandbox.source("file");
        before(&proxy, 1, is_about_chunk, move || flip_byte(&file, 50));
        sandbox.archive();
        sandbox.run("restore plan.toml --to back").ok();
        assert_eq!(fs::read(sandbox.path("back/file")).unwrap(), noise(1, size));
        snapshot_of(&sandbox.archive());
        sandbox.assert_restores_source();
    }
}

#[test]
fn a_file_that_is_edited_or_cut_between_its_two_passes_is_read_again() {
    for is_cut in [false, true] {
        let (sandbox, proxy) = behind_proxy("");
        sandbox.write("file", vec![7; STREAMED]);
        let file = sandbox.source("file");
        let edit = move || if is_cut { fs::write(&file, "cut").unwrap() } else { flip_byte(&file, 9 << 20) };
        before(&proxy, 1, is_about_chunk, edit);
        let step = sandbox.archive();
        assert_eq!((&step["report"]["chunks"], &step["counts"]["source_files_opened"]), (&1.into(), &2.into()));
        sandbox.assert_restores_source();
        sandbox.run("check plan.toml --read-data").ok();
    }
}

#[test]
fn a_big_file_that_will_not_hold_still_is_named_where_it_cannot_be_split() {
    let (sandbox, proxy) = behind_proxy("");
    sandbox.configure(&(proxy.toml() + "tier = 'hot'\nencrypt = false\nshared-with-arius = true"), "");
    sandbox.write("restless", vec![7; STREAMED]);
    sandbox.write("still", "still");
    let file = sandbox.source("restless");
    let mut offset = 0;
    before(&proxy, usize::MAX, is_about_chunk, move || {
        offset += 1;
        flip_byte(&file, offset);
    });
    let ran = sandbox.run("plan.toml --json").exits(3).says("restless").says("kept changing").says("never splits");
    assert_eq!(ran.first_step()["report"]["chunks"], 1);
    sandbox.run("restore plan.toml --to back").exits(3).says("restless");
    assert_eq!(names_in(sandbox.path("back")), ["still"]);
}

#[test]
fn the_second_of_two_identical_files_restores_when_the_first_is_emptied_and_deleted() {
    let (sandbox, proxy) = behind_proxy("");
    sandbox.write("first", vec![7; STREAMED]);
    sandbox.write("second", vec![7; STREAMED]);
    // This is more than a run reads ahead, so the first file is the one whose upload begins.
    for number in 0..700 {
        fs::create_dir(sandbox.source(format!("gap {number}"))).unwrap();
    }
    let first = sandbox.source("first");
    before(&proxy, 1, is_about_chunk, move || {
        fs::write(&first, "").and_then(|()| fs::remove_file(&first)).unwrap();
    });
    sandbox.archive();
    sandbox.run("restore plan.toml --to back").ok();
    assert!(fs::read(sandbox.path("back/second")).unwrap() == vec![7; STREAMED]);
}

#[test]
fn what_happens_between_the_scan_and_the_read_is_noticed() {
    let (sandbox, proxy) = behind_proxy("");
    for name in ["appended", "deleted", "now-a-fifo"] {
        sandbox.write(name, "page one");
    }
    // The search for this file's content is a request after the scan of the others, and before they are read.
    sandbox.write("a-first", "first");
    sandbox.write("z.pointer.arius", "0".repeat(64));
    let source = sandbox.source("");
    let change = move || {
        fs::write(source.join("appended"), "page one, page two").unwrap();
        for name in ["deleted", "now-a-fifo"] {
            fs::remove_file(source.join(name)).unwrap();
        }
        make_node(source.join("now-a-fifo"), rustix::fs::FileType::Fifo, 0);
    };
    before(&proxy, 1, |seen| seen.blob == "arius-run/bundles/", change);
    let ran = sandbox.run("plan.toml --json").exits(3).says("now-a-fifo: left out");
    assert_eq!(ran.first_step()["problems"]["count"], 2);
    sandbox.run("restore plan.toml --to back").exits(3).says("now-a-fifo");
    fs::remove_file(sandbox.path("back/a-first")).unwrap();
    assert_eq!(contents_under(sandbox.path("back")), [("appended".into(), "page one, page two".into())].into());
}
