//! Sources that fill several tars, which separate threads pack in a local folder.

use std::collections::HashMap;

use crate::support::arius::sha256_hex;
use crate::support::files::run_script;
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox};

const FILE_SIZE: usize = 512 << 10;

/// Quick to compress, and different for each number.
fn content(number: usize, length: usize) -> Vec<u8> {
    let mut bytes = number.to_string().into_bytes();
    bytes.resize(length, b' ');
    bytes
}

#[test]
fn tars_that_are_packed_side_by_side_hold_each_content_once() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    // Every fourth file has a twin at the same place in each folder, and so in each tar.
    for (folder, file) in (0..4).flat_map(|folder| (0..128).map(move |file| (folder, file))) {
        let number = if file % 4 == 0 { file } else { 1000 * (folder + 1) + file };
        sandbox.write(format!("{folder}/{file:03}"), content(number, FILE_SIZE));
    }
    let report = sandbox.archive()["report"].clone();
    assert_eq!(report["new_files"], 32 + 4 * 96, "{report:#}");
    let threads = std::thread::available_parallelism().unwrap().get() as u64;
    assert!((4..=4 + threads).contains(&report["chunks"].as_u64().unwrap()), "{report:#}");
    sandbox.run("check plan.toml --read-data").ok().says("no damage found");

    for folder in 0..4 {
        sandbox.write(format!("{folder}/new"), content(9000 + folder, FILE_SIZE));
    }
    assert_eq!(sandbox.archive()["report"]["chunks"], 1);
    sandbox.lose_state();
    sandbox.assert_restores_source();
}

#[test]
fn many_folders_are_packed_within_the_usual_limit_of_open_files() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    for number in 0..3000 {
        sandbox.write(format!("{number:04}/file"), content(number, 24 << 10));
    }
    let step = run_script(&sandbox, "ulimit -n 1024; $RUN plan.toml --json").ok().first_step();
    assert_eq!(step["report"]["new_files"], 3000);
    sandbox.assert_restores_source();
}

#[test]
fn contents_whose_hashes_start_alike_are_told_apart() {
    let mut seen = HashMap::new();
    let pair_with = |text: String| Some([seen.insert(sha256_hex(&text)[..8].to_owned(), text.clone())?, text]);
    let [first, second] = (0..).map(|number: u32| number.to_string()).find_map(pair_with).unwrap();

    // As large chunks, the first is in the index, unsaved, when the second is looked up.
    let sandbox = Sandbox::with(&format!("{PLAIN_FOLDER}bundle-below = '1B'"), "");
    sandbox.write("a", &first);
    for number in 0..300 {
        sandbox.write(format!("between/{number}"), format!("filler {number}"));
    }
    sandbox.write("z/second", &second);
    assert_eq!(sandbox.archive()["report"]["new_files"], 302);
    sandbox.lose_state();
    sandbox.assert_restores_source();
    assert_eq!(sandbox.archive()["report"]["new_files"], 0);
}
