//! Against repositories that Arius wrote, and a reader that was written from its format alone.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use arius_run::store::Tier;
use serde_json::Value;

use crate::attributes::ODD_NAMES;
use crate::support::arius::{AriusWriter, json_file, reference, sha256_hex};
use crate::support::container::Container;
use crate::support::files::{contents_under, mtime_of, names_in, text_of};
use crate::support::sandbox::{FOLDER, PASSPHRASE, PLAIN_FOLDER, RunOutput, Sandbox, noise};

const FIXTURES: [(&str, &str); 2] = [("plain", "encrypt = false"), ("encrypted", "passphrase = 'correct horse é'")];

fn fixture(name: &str, file: &str) -> PathBuf {
    reference("fixtures/arius7").join(name).join(file)
}

fn bodies_alone(name: &str, secret: &str) -> Sandbox {
    let sandbox = Sandbox::with(&format!("{FOLDER}\n{secret}"), "");
    let mut copy = Command::new("cp");
    RunOutput::of(copy.args(["-r", "--no-preserve=mode"]).arg(fixture(name, "blobs")).arg(sandbox.path("vault"))).ok();
    sandbox
}

fn on_azurite(name: &str, secret: &str) -> (Sandbox, AriusWriter) {
    let container = Container::on_azurite();
    let arius = AriusWriter::new(container.store(), "");
    for (blob, properties) in json_file(&fixture(name, "blobs.json")).as_object().unwrap() {
        let metadata = properties["metadata"].as_object().unwrap().iter().map(|(key, value)| (&**key, text(value)));
        let tier: Tier = text(&properties["tier"]).to_lowercase().parse().unwrap();
        arius.put(blob, fs::read(fixture(name, "blobs").join(blob)).unwrap(), tier, &metadata.collect::<Vec<_>>());
    }
    (Sandbox::with(&format!("{}tier = 'cool'\n{secret}", container.toml()), ""), arius)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn digests_under(folder: PathBuf) -> BTreeMap<PathBuf, String> {
    contents_under(folder).into_iter().map(|(path, bytes)| (path, sha256_hex(bytes))).collect()
}

fn assert_matches_expected(sandbox: &Sandbox, name: &str) {
    let expected = json_file(&fixture(name, "expected.json"));
    assert_eq!(expected["snapshots"].as_array().unwrap().len(), 2);
    for snapshot in expected["snapshots"].as_array().unwrap() {
        let id = text(&snapshot["name"]);
        let files = snapshot["files"].as_array().unwrap();
        sandbox.run(&format!("restore plan.toml --snapshot {id} --to {id}")).ok();
        let digests = files.iter().map(|file| (text(&file["path"]).into(), text(&file["sha256"]).into()));
        assert_eq!(digests_under(sandbox.path(id)), digests.collect());
        for file in files {
            let (seconds, nanos) = mtime_of(sandbox.path(id).join(text(&file["path"])));
            let modified: jiff::Timestamp = text(&file["modified"]).parse().unwrap();
            assert_eq!(i128::from(seconds) * 1_000_000_000 + i128::from(nanos), modified.as_nanosecond(), "{file}");
        }
    }
    sandbox.run("check plan.toml --read-data").ok();
}

/// Returns how many filetrees the first run after Arius added.
fn take_over(sandbox: &Sandbox, trees: impl Fn() -> usize) -> usize {
    sandbox.run("restore plan.toml --to source").ok();
    let before = trees();
    assert_eq!(sandbox.archive()["report"]["chunks"], 0);
    sandbox.assert_restores_source();
    trees() - before
}

#[test]
#[ignore = "needs the reference material"]
fn the_fixtures_restore_from_their_bodies_alone_and_archive_to_the_same_trees() {
    for (name, secret) in FIXTURES {
        let sandbox = bodies_alone(name, secret);
        assert_matches_expected(&sandbox, name);
        assert!(!sandbox.path("vault/arius-run").exists());
        // `times/future.txt` has a creation time that cannot be set, which changes its folder and the root.
        assert_eq!(take_over(&sandbox, || names_in(sandbox.path("vault/filetrees")).len()), 2);
    }
}

#[test]
#[ignore = "needs the reference material"]
fn the_fixtures_restore_from_azurite_and_archive_to_the_same_trees() {
    for (name, secret) in FIXTURES {
        let (sandbox, arius) = on_azurite(name, secret);
        assert_matches_expected(&sandbox, name);
        assert_eq!(take_over(&sandbox, || arius.names("filetrees/").len()), 2);
    }
}

#[test]
#[ignore = "needs the reference material"]
fn pointers_are_read_and_written_as_arius_did() {
    for (name, secret) in FIXTURES {
        let sandbox = bodies_alone(name, secret);
        let pointers = json_file(&fixture(name, "pointers.json"));
        sandbox.configure(&format!("{FOLDER}\n{secret}"), "write-pointers = true");
        sandbox.run("restore plan.toml --to source").ok();
        for pointer in pointers["v7"].as_array().unwrap() {
            assert_eq!(text_of(sandbox.source(text(&pointer["path"]))), text(&pointer["text"]));
        }
        let legacy = &pointers["v5"][0];
        let path = text(&pointers["v5"][0]["path"]);
        fs::remove_file(sandbox.source(path.trim_end_matches(".pointer.arius"))).unwrap();
        sandbox.write(path, text(&legacy["text"]));
        assert_eq!(sandbox.archive()["report"]["pointer_only"], 1);
        assert_eq!(text_of(sandbox.source(path)), text(&legacy["text_after_archive"]));
    }
}

#[test]
#[ignore = "needs the reference material"]
fn the_sample_chunks_of_every_envelope_and_compression_restore() {
    let sandbox = Sandbox::new();
    let container = Container::on_azurite();
    for (repository, arius) in [
        (FOLDER.to_owned(), AriusWriter::in_vault(&sandbox, "wouter")),
        (container.toml(), AriusWriter::new(container.store(), "wouter")),
    ] {
        let mut index = Vec::new();
        let mut texts = Vec::new();
        let samples = json_file(&fixture("chunks", "expected.json"));
        for sample in samples.as_array().unwrap() {
            let body = fs::read(fixture("chunks", text(&sample["file"]))).unwrap();
            let (chunk, contents) = match sample["tar_members"].as_array() {
                Some(members) => {
                    (text(&sample["file"]).into(), members.iter().map(|each| text(&each["text"])).collect())
                }
                None => (arius.hash(text(&sample["plaintext"])), vec![text(&sample["plaintext"])]),
            };
            index.extend(
                contents.iter().map(|each| format!("{} {chunk} {} {} 1", arius.hash(each), each.len(), body.len())),
            );
            arius.put(&format!("chunks/{chunk}"), body, Tier::Hot, &[]);
            texts.extend(contents);
        }
        texts.sort();
        arius.index(&index);
        arius.snapshot(2020, &arius.tree(&texts.iter().map(|text| arius.file_line(text, text)).collect::<String>()));
        sandbox.configure(&format!("{repository}\npassphrase = 'wouter'"), "");
        sandbox.run("restore plan.toml --to back").ok().says("restored 5 files");
        assert_eq!(
            contents_under(sandbox.path("back")),
            texts.iter().map(|text| (text.into(), (*text).into())).collect()
        );
        fs::remove_dir_all(sandbox.path("back")).unwrap();
    }
}

/// The digests that the independent reader finds, by the paths that Arius would show.
pub fn read_as_arius(sandbox: &Sandbox, passphrase: &str) -> BTreeMap<PathBuf, String> {
    fs::write(sandbox.path("secret"), passphrase).unwrap();
    let mut reader = Command::new("python3");
    reader.arg(reference("tools/read-arius7")).arg(sandbox.path("vault")).env("PYTHONUTF8", "1");
    let listing = RunOutput::of(reader.arg("--passphrase-file").arg(sandbox.path("secret"))).ok().stdout;
    listing.lines().map(|line| (line[66..].into(), line[..64].into())).collect()
}

#[test]
#[ignore = "needs the reference material and Python"]
fn the_independent_reader_reads_our_repositories_whatever_their_names() {
    for setting in ["", "encrypt = false", "shared-with-arius = true"] {
        let sandbox = Sandbox::with(&format!("{FOLDER}\n{setting}"), "");
        sandbox.write("empty", "");
        sandbox.write("in/streamed", noise(1, 1 << 16).repeat(260));
        sandbox.write("in/member", noise(2, 300_000));
        sandbox.archive();
        let secret = match setting {
            "" => sandbox.run("key export plan.toml").ok().stdout,
            "encrypt = false" => String::new(),
            _ => PASSPHRASE.into(),
        };
        assert_eq!(read_as_arius(&sandbox, &secret), digests_under(sandbox.source("")));

        for name in ODD_NAMES.map(OsStr::from_bytes) {
            sandbox.write(Path::new(name).join(name), name.as_bytes());
        }
        sandbox.archive();
        let sorted =
            |digests: BTreeMap<PathBuf, String>| digests.into_values().collect::<std::collections::BTreeSet<_>>();
        assert_eq!(sorted(read_as_arius(&sandbox, &secret)), sorted(digests_under(sandbox.source(""))));
    }
}

#[test]
#[ignore = "needs the reference material and Python"]
fn the_independent_reader_reads_shards_that_we_split_or_added_to() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    let mut crowded = (0..).map(|number: u32| number.to_string()).filter(|text| sha256_hex(text).starts_with("ab"));
    for (count, shards) in [(1024, 1), (1, 16)] {
        for text in crowded.by_ref().take(count) {
            sandbox.write(&text, &text);
        }
        sandbox.archive();
        assert_eq!(names_in(sandbox.path("vault/chunk-index")).len(), shards);
        assert_eq!(read_as_arius(&sandbox, ""), digests_under(sandbox.source("")));
    }

    let sandbox = bodies_alone("encrypted", FIXTURES[1].1);
    let passphrase = "correct horse é";
    let is_in_split_range = |text: &String| sha256_hex(format!("{passphrase}{text}")).starts_with("aa3");
    for text in (0..).map(|number: u32| number.to_string()).filter(is_in_split_range).take(8) {
        sandbox.write(&text, &text);
    }
    sandbox.archive();
    assert_eq!(read_as_arius(&sandbox, passphrase), digests_under(sandbox.source("")));
    assert_matches_expected(&sandbox, "encrypted");
}
