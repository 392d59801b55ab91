//! What the commands that only read say of damage, of gaps in a snapshot, and while a writer is at work.

use std::fs;

use serde_json::Value;

use crate::changes::before;
use crate::support::container::Container;
use crate::support::files::{contents_under, names_in, snapshot_of, text_of};
use crate::support::forge::{Forge, plain_hash};
use crate::support::proxy::{LoggedRequest, Operation};
use crate::support::sandbox::{RunOutput, noise};
use crate::support::vault::{PLAIN, Vault};

fn column(rows: &[Value], key: &str) -> Vec<String> {
    rows.iter().map(|row| format!("{} {}", row["path"].as_str().unwrap(), row[key].as_str().unwrap_or("-"))).collect()
}

#[test]
fn a_damaged_or_missing_shard_is_named_by_every_reader() {
    for harm in [Vault::flip_bit, Vault::delete] {
        let vault = Vault::in_folder(PLAIN, "");
        vault.write("photo", "photo");
        vault.snapshot();
        let shard = vault.names("chunk-index/").remove(0);
        harm(&vault, &shard);
        for reader in ["ls plan.toml", "find plan.toml photo", "restore plan.toml --to back"] {
            vault.run(reader).exits(1).says(&shard).says("arius-run repair");
        }
        assert!(vault.run("ls plan.toml --json").json_lines()[0]["in_repository"].is_null());
    }
}

#[test]
fn what_lost_filetrees_or_attributes_hide_is_not_called_absent() {
    for prefixes in [&["filetrees/"][..], &["arius-run/attributes/"], &["filetrees/", "arius-run/attributes/"]] {
        let vault = Vault::in_folder(PLAIN, "");
        vault.write("album/photo", "photo");
        std::os::unix::fs::symlink("photo", vault.source("album/link")).unwrap();
        vault.snapshot();
        let old = vault.names("");
        vault.write("album/new", "new");
        vault.snapshot();
        for name in prefixes.iter().flat_map(|prefix| vault.names(prefix)).filter(|name| !old.contains(name)) {
            vault.flip_bit(&name);
        }
        let changes = column(&vault.run("diff plan.toml --json").exits(1).json_lines(), "change").join(", ");
        assert!(!changes.contains("removed") && !changes.contains("modified"), "{changes}");
        for reader in ["ls plan.toml album/link", "restore plan.toml --to back --path album/link"] {
            let ran = vault.run(reader).exits(1).says("is damaged");
            assert!(!ran.stderr.contains("has nothing at"), "{ran:#?}");
        }
        assert!(!vault.run("find plan.toml new").stderr.contains("no file matches"));
    }
}

#[test]
fn a_restore_follows_contents_that_a_cleanup_moves_to_another_tar() {
    let moments: [fn(&LoggedRequest) -> bool; 2] = [
        |seen| seen.operation == Operation::Get && seen.blob.starts_with("chunks/"),
        |seen| seen.operation != Operation::Get && seen.blob.starts_with("chunks/"),
    ];
    for (reader, moment) in [("restore --to back", moments[0]), ("restore --to back", moments[1]), ("ls", moments[1])] {
        let container = Container::in_memory();
        let proxy = container.proxy();
        let settings = format!("{PLAIN}tier = 'hot'\ntrash-for = '0s'");
        let vault = Vault::behind(&container, &container, &settings, "keep = { last = 1 }\nsteps = ['archive']");
        vault.write("kept", "kept");
        for seed in 0..8 {
            vault.write(format!("dropped/{seed}"), noise(seed, 4000));
        }
        vault.snapshot();
        fs::remove_dir_all(vault.source("dropped")).unwrap();
        vault.snapshot();
        let old_tars = vault.tars();
        let manifest = format!("state-dir = 'other'\n[repository.main]\n{}{settings}", proxy.toml());
        fs::write(vault.path("reader.toml"), manifest).unwrap();

        let mut cleanup = vault.command("cleanup plan.toml");
        before(&proxy, 1, moment, move || {
            // The first moves the old snapshot to the trash, and the second empties that.
            for _ in 0..2 {
                tokio::task::block_in_place(|| RunOutput::of(&mut cleanup).ok());
            }
        });
        let ran = vault.run(&format!("{reader} reader.toml"));
        assert_ne!(vault.tars(), old_tars, "the cleanup repacked nothing");
        if reader == "ls" {
            ran.ok().says("online");
        } else {
            ran.ok();
            assert_eq!(text_of(vault.path("back/kept")), "kept");
        }
    }
}

#[test]
fn a_shard_that_splits_under_a_reader_loses_nothing() {
    for reader in ["ls plan.toml", "find plan.toml photo", "restore plan.toml --to back"] {
        let container = Container::in_memory();
        let proxy = container.proxy();
        let vault = Vault::behind(&proxy, &container, &format!("{PLAIN}tier = 'hot'"), "");
        vault.write("photo", "photo");
        vault.snapshot();
        let parent = vault.names("chunk-index/").remove(0);
        let child = format!("chunk-index/{}", &plain_hash(b"photo").to_string()[..3]);
        let body = vault.body(&parent);

        // A listing that is not atomic can see neither the parent nor its child.
        vault.delete(&parent);
        let store = vault.store.clone();
        let mut listings = 0;
        let lists_shards = |seen: &LoggedRequest| seen.operation == Operation::List && seen.blob == "chunk-index/";
        before(&proxy, 2, lists_shards, move || {
            listings += 1;
            if listings == 2 {
                let put = || store.put(&child, body.clone().into(), &Default::default()).unwrap();
                tokio::task::block_in_place(|| std::thread::scope(|scope| drop(scope.spawn(put))));
            }
        });
        vault.run(reader).ok().says("5 B");
    }
}

/// Adds a later snapshot of the same files, with edited attribute lines.
fn add_incomplete_snapshot(forge: &Forge, marked: u64, edit: impl Fn(&str) -> String) {
    let mut json: Value = serde_json::from_str(&forge.text(&forge.names("snapshots/")[0])).unwrap();
    let prefix = "arius-run/attributes/";
    let list = forge.text(&format!("{prefix}{}", json["ariusRun"]["attributes"].as_str().unwrap()));
    let segment = forge.add(prefix, &edit(&forge.text(&format!("{prefix}{}", &list[..64]))));
    json["ariusRun"]["attributes"] = forge.add(prefix, &format!("{segment}{}", &list[64..])).into();
    json["ariusRun"]["complete"] = false.into();
    json["ariusRun"]["marked"] = marked.into();
    json["ariusRun"]["sequence"] = 9.into();
    json["timestamp"] = "2099-01-01T00:00:00+00:00".into();
    forge.set_text("snapshots/2099-01-01T000000.000Z", &json.to_string());
}

#[test]
fn the_marks_of_an_incomplete_snapshot_are_shown() {
    let forge = Forge::new();
    add_incomplete_snapshot(&forge, 2, |lines| {
        let lines = lines.replace(" large\n", " large carried=2020\n").replace(" small\n", " small only=1\n");
        format!("{lines}d 0000 0 0 0 0 0 unread lacks=all\n")
    });
    let sandbox = &forge.0;
    let listed = sandbox.run("ls plan.toml --json").ok().json_lines();
    assert_eq!(column(&listed, "mark"), ["large carried_over", "small -", "unread left_out"]);
    sandbox.run("ls plan.toml").ok().says("large (carried over from 2020)").says("unread/ (left out)");
    let changes = sandbox.run("diff plan.toml --json").ok().json_lines();
    assert_eq!(column(&changes, "change"), ["large carried_over", "unread left_out"]);

    for _ in 0..2 {
        let ran = sandbox.run("restore plan.toml --to back --json").exits(3).says("large: ").says("unread: ");
        assert_eq!(column(ran.json()["marked"].as_array().unwrap(), "mark"), ["large carried_over", "unread left_out"]);
        assert_eq!(names_in(sandbox.path("back")), ["large", "small"]);
    }
    sandbox.run("restore plan.toml --to part --path small").ok();
    sandbox.run("restore plan.toml --to part --path unread/inner").exits(1).says("unread: ");
}

#[test]
fn an_incomplete_snapshot_without_marks_is_no_success() {
    let forge = Forge::new();
    std::os::unix::fs::symlink("small", forge.0.source("unread")).unwrap();
    add_incomplete_snapshot(&forge, 0, str::to_owned);
    let report = forge.0.run("restore plan.toml --to back --json").exits(3).says("is incomplete").json();
    assert_eq!(report["complete"], false);

    let whole = snapshot_of(&forge.0.archive());
    let ran = forge.0.run(&format!("diff plan.toml {whole} 2099-01-01T000000.000Z --json")).exits(3);
    assert_eq!(column(&ran.json_lines(), "change"), ["unread unknown"]);
}

#[test]
fn a_typed_name_matches_either_spelling_and_an_exact_match_wins() {
    let composed = "caf\u{e9}";
    let decomposed = "cafe\u{301}";
    let vault = Vault::in_folder(PLAIN, "");
    for path in [format!("mac/{decomposed}/{composed}"), format!("both/{composed}"), format!("both/{decomposed}")] {
        vault.write(&path, &path);
    }
    vault.snapshot();
    let paths = |words: String| -> Vec<String> {
        let rows = vault.run(&format!("{words} --json")).ok().json_lines();
        rows.iter().map(|row| row["path"].as_str().unwrap().to_owned()).collect()
    };
    let stored = format!("mac/{decomposed}/{composed}");
    assert_eq!(paths(format!("find plan.toml mac/{composed}/*")), [stored.as_str()]);
    assert_eq!(paths(format!("find plan.toml mac/*/{decomposed}")), [stored.as_str()]);
    assert_eq!(paths("find plan.toml -i mac/*/CAF\u{c9}".into()), [stored.as_str()]);
    assert_eq!(paths(format!("ls plan.toml mac/{composed}")), [stored.as_str()]);
    for name in [composed, decomposed] {
        assert_eq!(paths(format!("ls plan.toml both/{name}")), [format!("both/{name}")]);
    }
    vault.run(&format!("restore plan.toml --to back --path mac/{composed}/{decomposed} --path both/{composed}")).ok();
    let restored: Vec<_> = contents_under(vault.path("back")).into_values().collect();
    assert_eq!(restored, [format!("both/{composed}").into_bytes(), stored.into_bytes()]);
}
