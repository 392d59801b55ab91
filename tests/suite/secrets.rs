//! Where secrets come from, what a wrong one does, and that none is ever shown or kept.

use std::fs;
use std::path::Path;

use crate::support::azurite::KEY;
use crate::support::container::Container;
use crate::support::proxy::Fault;
use crate::support::sandbox::{FOLDER, PASSPHRASE, RunOutput, Sandbox};
use crate::support::tree::Tree;

const WRONG_KEY: &str = "d3JvbmcgYWNjb3VudCBrZXkgd3JvbmcgYWNjb3VudCBrZXk=";

fn with_passphrase(form: &str) -> String {
    format!("{FOLDER}\npassphrase = {form}")
}

#[test]
fn every_form_gives_the_same_secret() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    sandbox.archive();
    fs::write(sandbox.path("unix.pass"), format!("{PASSPHRASE}\n")).unwrap();
    fs::write(sandbox.path("notepad.pass"), format!("\u{feff}{PASSPHRASE}\r\n")).unwrap();
    for form in [
        "{ env = 'VAULT' }",
        "{ file = 'unix.pass' }",
        "{ file = '~/notepad.pass' }",
        "{ command = ['cat', 'unix.pass'] }",
        "{ credential = 'unix.pass' }",
    ] {
        sandbox.configure(&with_passphrase(form), "");
        let mut command = sandbox.command("snapshots plan.toml");
        RunOutput::of(command.env("VAULT", PASSPHRASE).env("CREDENTIALS_DIRECTORY", sandbox.path(""))).ok();
    }
}

#[test]
fn a_secret_that_cannot_be_had_is_named_by_its_source() {
    for (form, message) in [
        ("{ env = 'VAULT' }", "the variable VAULT is not set"),
        ("{ file = 'missing.pass' }", "missing.pass: No such file"),
        ("{ file = '/dev/null' }", "the secret is empty"),
        ("{ file = '/dev/zero' }", "longer than 64 KiB"),
        ("{ command = ['false'] }", "`false`: it failed"),
        ("{ command = ['no-such-program'] }", "cannot start it"),
        ("{ credential = 'vault' }", "credentials/vault"),
    ] {
        let sandbox = Sandbox::with(&with_passphrase(form), "");
        sandbox.run("validate plan.toml").ok();
        let ran = RunOutput::of(sandbox.command("plan.toml").env("CREDENTIALS_DIRECTORY", sandbox.path("credentials")));
        ran.exits(1).says("cannot get the passphrase of repository main").says(message);
        assert!(!sandbox.path("vault").exists());
    }
}

#[track_caller]
fn assert_one_message(ran: RunOutput, message: &str) {
    let ran = ran.exits(1).says(message);
    assert_eq!((ran.stderr.lines().count(), ran.stdout.as_str()), (1, ""), "{ran:?}");
}

#[test]
fn a_wrong_passphrase_gives_one_message_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    sandbox.archive();
    let before = Tree::read(&sandbox.path("vault"));
    sandbox.write("b", "b");
    sandbox.configure(&with_passphrase("'another'"), "");
    assert_one_message(sandbox.run("plan.toml"), "passphrase");
    before.assert_equals(&Tree::read(&sandbox.path("vault")));
}

#[test]
fn a_wrong_account_key_gives_one_message_and_writes_nothing() {
    let proxy = Container::on_azurite().proxy();
    let sandbox = Sandbox::with(&proxy.toml().replace(KEY, WRONG_KEY), "");
    sandbox.write("a", "a");
    assert_one_message(sandbox.run("plan.toml"), "key");
    let requests = proxy.requests();
    assert!(!requests.is_empty() && !requests.iter().any(|seen| seen.operation.is_write()), "{requests:?}");
}

#[test]
fn an_unreachable_endpoint_gives_one_message() {
    // A port that is bound and not listening refuses every connection, and no other program can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let sandbox = Sandbox::with(&Container::in_memory().via(&format!("http://{address}")).toml(), "");
    sandbox.write("a", "a");
    assert_one_message(RunOutput::of(sandbox.command("plan.toml").env("ARIUS_RUN_PATIENCE", "300ms")), &address);
}

fn files_under(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let files = Tree::read(folder).0.into_iter().filter(|(_, node)| node.content.is_some());
    files.map(|(path, _)| (path.display().to_string(), fs::read(folder.join(path)).unwrap())).collect()
}

#[test]
fn no_secret_is_shown_or_kept_whatever_fails() {
    let proxy = Container::on_azurite().created().proxy();
    let endpoint = &proxy.endpoint;
    let sas = proxy.sas("racwdl");
    let ping = "5e1f-ping-token";
    let connection = format!("AccountName=devstoreaccount1;AccountKey={KEY};BlobEndpoint={endpoint}");
    let by_key = proxy.toml() + "tier = 'hot'\n";
    let by_sas = by_key.replace(&format!("key = \"{KEY}\""), &format!("sas = '{sas}'"));
    let by_string = format!("container = '{}'\nconnection-string = '{connection}'\ntier = 'hot'\n", proxy.name);

    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    fs::create_dir(sandbox.path("kept")).unwrap();
    let mut shown = Vec::new();
    let mut run = |repository: &str, passphrase: &str, words: &str, code: i32| {
        sandbox.set_manifest(&format!(
            "state-dir = 'kept/state'\nmetrics-file = 'kept/metrics.prom'\n\
             [repository.main]\n{repository}passphrase = {passphrase}\n\
             [job.photos]\nsource = 'source'\nrepository = 'main'\nschedule = 'daily'\n\
             on-failure = ['env']\nping = '{endpoint}/{ping}'\n"
        ));
        let timeout = if code == 0 { "10s" } else { "300ms" };
        let ran = RunOutput::of(sandbox.command(words).env("ARIUS_RUN_PATIENCE", timeout)).exits(code);
        shown.push((words.to_owned(), format!("{}{}", ran.stdout, ran.stderr).into_bytes()));
    };
    let right = format!("'{PASSPHRASE}'");
    let ways = [&by_key, &by_sas, &by_string];
    // The ping goes to the proxy too, and is answered there.
    let answer_pings =
        || proxy.inject(move |seen| format!("{seen:?}").contains(ping).then_some(Fault::Answer(200, "")));
    answer_pings();
    for repository in ways {
        run(repository, &right, "plan.toml -v", 0);
        run(repository, &right, "validate plan.toml --json", 0);
        run(repository, &right, "systemd plan.toml --out kept/units", 0);
    }
    let recovery_key = sandbox.run("key export plan.toml").ok().stdout.trim().to_owned();
    run(&by_key, &format!("'{recovery_key}'"), "plan.toml --json", 0);
    run(&by_key, &format!("'{recovery_key}A'"), "plan.toml", 1);
    run(&by_key, &format!("'{PASSPHRASE}, mistyped'"), "plan.toml --json", 1);
    run(&by_key.replace(KEY, WRONG_KEY), &right, "plan.toml", 1);
    run(&by_key.replace(KEY, &format!("{KEY}!")), &right, "plan.toml", 1);
    run(&by_string.replace("AccountName=", "Name "), &right, "plan.toml", 1);
    run(&by_key, &format!("{{ command = ['sh', '-c', 'echo {PASSPHRASE} >&2; exit 1'] }}"), "plan.toml", 1);
    for mistake in [PASSPHRASE.into(), format!("'{PASSPHRASE}"), format!("[{right}]"), format!("{right}\n{KEY}")] {
        run(&by_key, &mistake, "plan.toml", 2);
    }
    run(&by_key.replace(endpoint, &format!("{endpoint}?{sas}")), &right, "plan.toml", 2);
    for fault in [Fault::REFUSED, Fault::Reset] {
        proxy.heal();
        proxy.inject(move |_| Some(fault));
        for repository in ways {
            run(repository, &right, "ls plan.toml --json", 1);
        }
    }
    run(&by_sas, &right, "plan.toml", 1);
    run(&by_key, &right, "status plan.toml --json", 1);
    run(&by_key, &right, "history plan.toml -v", 0);

    let kept = files_under(&sandbox.path("kept"));
    for expected in ["journal.sqlite", "metrics.prom", ".service"] {
        assert!(kept.iter().any(|(name, _)| name.ends_with(expected)), "no {expected}");
    }
    assert!(shown.iter().any(|(_, text)| String::from_utf8_lossy(text).contains("the ping failed")));
    let signature = sas.rsplit_once("sig=").unwrap().1;
    let signature = signature.split('%').max_by_key(|piece| piece.len()).unwrap();
    for secret in [PASSPHRASE, &recovery_key[8..40], &KEY[..20], &WRONG_KEY[..20], &signature[2..], ping] {
        for (place, bytes) in shown.iter().chain(&kept) {
            let text = String::from_utf8_lossy(bytes);
            assert!(!text.contains(secret), "{secret} is in {place}:\n{text}");
        }
    }
}
