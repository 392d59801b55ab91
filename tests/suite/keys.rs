//! Creating a repository, and the secrets that open it.

use std::fs;
use std::process::Stdio;

use crate::support::container::Container;
use crate::support::files::{contents_under, text_of};
use crate::support::proxy::{Fault, Operation};
use crate::support::sandbox::{FOLDER, PASSPHRASE, PLAIN_FOLDER, RunOutput, Sandbox};

fn archived(repository: &str) -> Sandbox {
    let sandbox = Sandbox::with(repository, "fast-hash = true");
    sandbox.write("holiday/photo", "a secret sunset");
    sandbox.archive();
    sandbox
}

fn use_passphrase(sandbox: &Sandbox, passphrase: &str) {
    sandbox.configure(&format!("{FOLDER}\npassphrase = '{passphrase}'"), "fast-hash = true");
}

/// The run fails with this message, and the folder stays as it is.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, words: &str, message: &str) {
    let before = contents_under(sandbox.path("vault"));
    sandbox.run(words).exits(1).says(message);
    assert_eq!(contents_under(sandbox.path("vault")), before);
}

#[test]
fn a_wrong_or_missing_passphrase_is_refused_despite_warm_caches() {
    for shared in ["", "shared-with-arius = true"] {
        let sandbox = archived(&format!("{FOLDER}\n{shared}"));
        sandbox.write("new", "new");
        use_passphrase(&sandbox, "wrong");
        assert_refused(&sandbox, "plan.toml --allow-new-repository", "wrong passphrase");
        assert_refused(&sandbox, "ls plan.toml", "wrong passphrase");
        sandbox.configure(PLAIN_FOLDER, "");
        assert_refused(&sandbox, "plan.toml", "is encrypted, yet the manifest says encrypt = false");
        sandbox.configure(&format!("{FOLDER}\npassphrase = {{ env = 'UNSET' }}"), "");
        assert_refused(&sandbox, "plan.toml", "UNSET");
    }
}

#[test]
fn a_passphrase_is_refused_for_a_plain_repository() {
    let sandbox = archived(PLAIN_FOLDER);
    assert_refused(&sandbox, "key export plan.toml", "not encrypted");
    use_passphrase(&sandbox, PASSPHRASE);
    assert_refused(&sandbox, "plan.toml", "is not encrypted, yet the manifest gives a passphrase");
}

#[test]
fn the_passphrase_changes_and_the_recovery_key_stays() {
    let sandbox = archived(FOLDER);
    let key = sandbox.run("key export plan.toml").ok().stdout;
    assert!(key.starts_with("ARIUS1-") && key.len() == 64 && key.ends_with('\n'), "{key:?}");
    fs::write(sandbox.path("new.pass"), "the new one\r\n").unwrap();
    sandbox.run("key change plan.toml --new-passphrase-file new.pass").ok();
    assert_refused(&sandbox, "plan.toml", "wrong passphrase");
    use_passphrase(&sandbox, "the new one");
    assert_eq!(sandbox.run("key export plan.toml").ok().stdout, key);
    sandbox.assert_restores_source();

    let stored = [contents_under(sandbox.path("vault")), contents_under(sandbox.path("state"))];
    let holds = |bytes: &[u8], text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    for (path, bytes) in stored.iter().flatten() {
        assert!(![key.trim(), PASSPHRASE, "the new one", "sunset"].iter().any(|text| holds(bytes, text)), "{path:?}");
    }
    assert!(!stored[0].values().any(|bytes| holds(bytes, "holiday")));
}

#[test]
fn the_recovery_key_opens_a_repository_that_lost_every_wrapped_copy() {
    let sandbox = archived(FOLDER);
    let key = sandbox.run("key export plan.toml").ok().stdout.trim().to_owned();
    fs::remove_dir_all(sandbox.path("vault/arius-run/keys")).unwrap();
    sandbox.run("ls plan.toml").ok();
    sandbox.lose_state();
    assert_refused(&sandbox, "plan.toml", "give the recovery key as the passphrase");
    use_passphrase(&sandbox, &key);
    sandbox.assert_restores_source();

    fs::remove_file(sandbox.path("vault/arius-run/config")).unwrap();
    sandbox.assert_restores_source();
    fs::write(sandbox.path("new.pass"), "afresh").unwrap();
    sandbox.run("key change plan.toml --new-passphrase-file new.pass").ok();
    use_passphrase(&sandbox, "afresh");
    sandbox.write("more", "more");
    sandbox.archive();
    sandbox.assert_restores_source();
}

#[test]
fn a_recovery_key_may_be_typed_in_lower_case_and_a_typo_is_called_one() {
    let sandbox = archived(FOLDER);
    let key = sandbox.run("key export plan.toml").ok().stdout.trim().to_owned();
    use_passphrase(&sandbox, &key.to_lowercase());
    sandbox.run("ls plan.toml").ok();
    let typo = if key.as_bytes()[20] == b'A' { 'B' } else { 'A' };
    use_passphrase(&sandbox, &format!("{}{typo}{}", &key[..20], &key[21..]));
    assert_refused(&sandbox, "plan.toml", "mistyped recovery key");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let sandbox = archived(PLAIN_FOLDER);
    fs::write(sandbox.path("vault/arius-run/config"), r#"{"format":3,"novelty":true}"#).unwrap();
    for words in ["plan.toml", "restore plan.toml --to back", "repair plan.toml"] {
        assert_refused(&sandbox, words, "repository format 3");
    }
}

#[test]
fn a_shared_repository_takes_a_passphrase_of_at_most_64_bytes_and_keeps_it() {
    let shared = |passphrase: String| format!("{FOLDER}\nshared-with-arius = true\npassphrase = '{passphrase}'");
    let sandbox = Sandbox::with(&shared("é".repeat(32) + "x"), "");
    sandbox.write("photo", "photo");
    sandbox.run("plan.toml").exits(1).says("at most 64 bytes");
    assert!(!sandbox.path("vault").exists());
    sandbox.configure(&shared("é".repeat(32)), "");
    sandbox.archive();
    assert_refused(&sandbox, "key export plan.toml", "no recovery key");
    assert_refused(&sandbox, "key change plan.toml --new-passphrase-file plan.toml", "cannot change");
}

#[test]
fn only_an_archive_creates_a_repository_and_only_in_an_empty_folder() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("photo", "photo");
    for words in ["restore plan.toml --to back", "check plan.toml", "repair plan.toml", "cleanup plan.toml"] {
        sandbox.run(words).exits(1).says("no repository");
    }
    sandbox.run("plan.toml --dry-run").ok();
    assert!(!sandbox.path("vault").exists());

    fs::create_dir(sandbox.path("vault")).unwrap();
    fs::write(sandbox.path("vault/taxes.pdf"), "mine").unwrap();
    assert_refused(&sandbox, "plan.toml", "neither a repository nor empty");
    sandbox.configure("path = 'unmounted/vault'\nencrypt = false", "");
    sandbox.run("plan.toml").exits(1).says("unmounted");
    assert!(!sandbox.path("unmounted").exists());
}

#[test]
fn creators_that_race_end_up_with_one_repository() {
    let container = Container::in_memory();
    let folder = tempfile::tempdir().unwrap();
    for repository in [container.toml() + "tier = 'hot'", format!("path = '{}/vault'", folder.path().display())] {
        let hosts = ["first", "second", "third"].map(|job| {
            let sandbox = Sandbox::with(&repository, "");
            sandbox.set_manifest(&text_of(sandbox.path("plan.toml")).replace("job.photos", &format!("job.{job}")));
            sandbox.write(job, job);
            sandbox
        });
        let start = |host: &Sandbox| {
            host.command("plan.toml --json").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        let finish = |child: std::process::Child| RunOutput::from(child.wait_with_output().unwrap()).ok().first_step();
        let reports = hosts.each_ref().map(start).map(finish).map(|step| step["report"].clone());
        assert_eq!(reports.iter().filter(|report| report["created_repository"] == true).count(), 1);
        assert!(reports.iter().all(|report| report["repository_id"] == reports[0]["repository_id"]));
        for host in &hosts {
            host.assert_restores_source();
        }
    }
}

#[test]
fn after_an_interrupted_change_a_repair_keeps_the_passphrase_that_it_was_given() {
    for passphrase in [PASSPHRASE, "the new one"] {
        let sandbox = archived(FOLDER);
        let second_copy = sandbox.path("vault/arius-run/keys/2");
        let old = fs::read(&second_copy).unwrap();
        fs::write(sandbox.path("new.pass"), "the new one").unwrap();
        sandbox.run("key change plan.toml --new-passphrase-file new.pass").ok();
        fs::write(&second_copy, old).unwrap();

        use_passphrase(&sandbox, passphrase);
        sandbox.run("repair plan.toml").ok();
        sandbox.lose_state();
        sandbox.run("check plan.toml").ok();
    }
}

#[test]
fn the_passphrase_in_use_outlives_a_second_interrupted_change() {
    let container = Container::in_memory();
    let proxy = container.proxy();
    let place = proxy.toml() + "tier = 'hot'\n";
    let sandbox = archived(&place);
    for new in ["the second", "the third"] {
        let mut writes = 0;
        proxy.heal();
        proxy.inject(move |seen| {
            let writes_key = seen.operation == Operation::Put && seen.blob.starts_with("arius-run/keys/");
            if writes_key {
                writes += 1;
            }
            (writes_key && writes == 2).then_some(Fault::REFUSED)
        });
        fs::write(sandbox.path("new.pass"), new).unwrap();
        sandbox.run("key change plan.toml --new-passphrase-file new.pass").exits(1);
        sandbox.configure(&format!("{place}passphrase = 'the second'"), "");
        sandbox.run("ls plan.toml").ok();
    }
}

#[test]
fn a_new_passphrase_holds_nothing_invisible() {
    let new = Sandbox::with(&format!("{FOLDER}\npassphrase = {{ file = 'new.pass' }}"), "");
    new.write("photo", "photo");
    for (text, what) in [
        ("secret\n\n", "ends with a blank line"),
        ("secret\r\n\r\n", "ends with a blank line"),
        ("secret \n", "ends with a space"),
        (" secret", "starts with a space"),
        ("secret\r", "a carriage return"),
        ("sec\tret", "a tab"),
        ("sec\nret", "a line break"),
        ("sec\u{a0}ret", "a non-breaking space"),
        ("sec\u{200b}ret", "U+200B"),
        ("se\u{301}cret", "NFC"),
    ] {
        fs::write(new.path("new.pass"), text).unwrap();
        new.run("plan.toml").exits(1).says(what);
        new.run("plan.toml --dry-run").exits(1).says(what);
        new.run("init other.toml --source source --path vault --passphrase-file new.pass").exits(1).says(what);
        assert!(!new.path("vault").exists());
    }
    let existing = archived(FOLDER);
    fs::write(existing.path("new.pass"), "secret\n\n").unwrap();
    assert_refused(&existing, "key change plan.toml --new-passphrase-file new.pass", "ends with a blank line");
}

#[test]
fn an_existing_passphrase_with_a_blank_line_still_opens() {
    use arius_run::format::key::{RecoveryKey, WrappedKey};
    let sandbox = archived(FOLDER);
    let key = RecoveryKey::parse(&sandbox.run("key export plan.toml").ok().stdout).unwrap();
    let copies = ["1", "2"].map(|copy| sandbox.path("vault/arius-run/keys").join(copy));
    let config = WrappedKey::parse(&fs::read(&copies[0]).unwrap()).unwrap().config;
    let wrapped = WrappedKey::new(&key, "secret\n", config, 2).unwrap();
    for copy in &copies {
        fs::write(copy, wrapped.to_bytes()).unwrap();
    }
    fs::write(sandbox.path("old.pass"), "secret\n\n").unwrap();
    sandbox.configure(&format!("{FOLDER}\npassphrase = {{ file = 'old.pass' }}"), "");
    sandbox.write("more", "more");
    sandbox.archive();
}
