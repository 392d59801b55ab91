//! Manifests with mistakes in them, and manifests as people really save them.

use std::fs;

use crate::support::sandbox::{FOLDER, PLAIN_FOLDER, Sandbox};

const AZURE: &str = "account = 'account'\ncontainer = 'photos'\nendpoint = 'http://127.0.0.1:1/account'\nkey = 'a2V5'";

/// Asserts that there is one line on stderr, and that nothing was created.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, message: &str) {
    let ran = sandbox.run("plan.toml").exits(2).says(message);
    assert_eq!((ran.stderr.lines().count(), ran.stdout.as_str()), (1, ""), "{ran:?}");
    assert!(!sandbox.path("vault").exists() && !sandbox.path("state").exists());
}

#[test]
fn a_mistyped_key_gets_its_file_its_line_and_the_nearest_key() {
    let sandbox = Sandbox::with(FOLDER, "fast_hash = true");
    assert_refused(&sandbox, "plan.toml:10: job.photos.fast_hash: unknown key; did you mean `fast-hash`?");
    let text = fs::read_to_string(sandbox.path("plan.toml")).unwrap();
    sandbox.set_manifest(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_refused(&sandbox, "plan.toml:10: job.photos.fast_hash");
}

#[test]
fn each_mistake_in_a_job_is_named() {
    for (lines, message) in [
        ("tier = 'hot'", ":10: job.photos.tier: unknown key here; it belongs in a [repository.NAME] table"),
        ("state-dir = 'x'", "it belongs at the top of the file"),
        ("fast-hash = 'yes'", ":10: job.photos.fast-hash: expected true or false"),
        ("source = 'again'", ":10: not valid TOML: duplicate key"),
        ("fast-hash =\u{a0}true", "the line has a non-breaking space"),
        ("schedule = “daily”", "the line has curly quotes"),
        ("exclude = '*.tmp'", "expected a list in [brackets]; found text"),
        ("exclude = ['[a']", "job.photos.exclude"),
        ("steps = []", "at least one step"),
        ("steps = ['archive', 'clean']", "did you mean `cleanup`?"),
        ("schedule = 'nightly'", "five cron fields"),
        ("schedule = '61 * * * *'", "not a cron schedule"),
        ("schedule = '0 0 30 2 *'", "never comes"),
        ("schedule = '0 0 L * *'", "not supported"),
        ("watch = { setle = '1s' }", "did you mean `settle`?"),
        ("watch = 'yes'", "job.photos.watch: expected true or false"),
        ("timeout = 60", "a duration with its unit"),
        ("timeout = '5M'", "minutes or months"),
        ("timeout = '0s'", "zero leaves no time"),
        ("max-shrink = '150%'", "from \"0%\" to \"100%\""),
        ("keep = { dayly = 7 }", "did you mean `daily`?"),
        ("keep = { daily = -1 }", "a whole number from 0 up"),
        ("keep = {}", "keeps nothing"),
        ("before = 'mount /mnt'", "expected a list"),
        ("before = []", "expected a program"),
        ("ping = 'hc-ping.example/1'", "starts with https://"),
        ("remove-local = true\nkeep = { last = 3 }", ":11: job.photos.keep: with `remove-local`"),
        ("remove-local = true\nwrite-pointers = false", "`remove-local` needs pointers"),
        ("watch = true\nsteps = ['check']", "`steps` must include"),
        ("[job.other]\nsource = 'source'\nrepository = 'mian'", ":12: job.other.repository: no repository has this"),
        ("[job.other]\nrepository = 'main'", "job.other: the key `source` is missing"),
        ("[jobs.other]", "did you mean `job`?"),
        ("[job.other]\nsource = 'state'\nrepository = 'main'", "it is the state folder"),
        ("[job.other]\nsource = 'vault/chunks'\nrepository = 'main'", "it lies in the folder of repository `main`"),
        ("[job.other]\nsource = \"C:\\temp\"\nrepository = 'main'", "a backslash starts an escape"),
        ("[job.other]\nsource = '.'\nrepository = 'main'\nremove-local = true", "it would remove"),
        (
            "write-pointers = true\n[repository.usb]\npath = 'usb'\nencrypt = false\n\
             [job.other]\nsource = 'source/2024'\nrepository = 'usb'",
            "job `other` reads the same files into another repository",
        ),
    ] {
        assert_refused(&Sandbox::with(FOLDER, lines), message);
    }
}

#[test]
fn each_mistake_in_a_repository_is_named() {
    for (place, lines, message) in [
        ("", "", "set `path` for a folder, `container` for Azure, or `bucket` for S3"),
        (FOLDER, "encrypt = true", "set `passphrase`, or `encrypt = false`"),
        (FOLDER, "encrypt = false\npassphrase = 'x'", "contradicts `passphrase`"),
        (FOLDER, "passphrase = ''", "the secret is empty"),
        (FOLDER, "passphrase = { env = 'A', file = 'b' }", "exactly one of"),
        (FOLDER, "passphrase = { env = '$A' }", "without `$`"),
        (FOLDER, "passphrase = { credential = '../a' }", "passphrase.credential"),
        (FOLDER, "passphrase = { fiel = 'a' }", "did you mean `file`?"),
        (FOLDER, "tier = 'cool'", ":5: repository.main.tier: this key is for Azure"),
        (FOLDER, "compression = 30", "from 1 to 19"),
        (FOLDER, "bundle-below = '1GB'", "at most \"64MiB\""),
        (FOLDER, "upload-limit = '1MB'", "a rate such as"),
        (FOLDER, "upload-limit = '10Mb/s'", "bits or bytes"),
        (FOLDER, "upload-limit = '1,5MB/s'", "a rate such as"),
        (FOLDER, "upload-limit = '0MB/s'", "at least 1kB/s"),
        (FOLDER, "upload-limit = { '25:00' = 'off' }", "a time of day"),
        (FOLDER, "upload-limit = { '8:00' = 'off', '08:00' = '1MB/s' }", "given twice"),
        (FOLDER, "shared-with-arius = true\nthin-chunks = false", "needs thin chunks"),
        (FOLDER, "shared-with-arius = true\nbundle-below = '2MiB'", "fixes it at"),
        (AZURE, "removable = true", "this key is for a folder"),
        (AZURE, "sas = 'sig=1'", "exactly one of `key`"),
        (AZURE, "tier = 'archiv'", "did you mean `archive`?"),
        (AZURE, "rehydrate-to = 'archive'", "an online tier"),
        (AZURE, "region = 'mars'", "no built-in prices"),
        (AZURE, "prices = { egress = -1.0 }", "zero or more"),
        ("container = 'photos'", "key = 'a2V5'", "`account` is missing"),
        ("container = 'My_Photos'", "", "a container's name"),
        ("container = 'photos'", "account = 'a.example'\nkey = 'a2V5'", "an account's name"),
    ] {
        assert_refused(&Sandbox::with(&format!("{place}\n{lines}"), ""), message);
    }
}

#[test]
fn a_shared_repository_takes_one_job_and_no_keep() {
    let shared = format!("{FOLDER}\nshared-with-arius = true");
    assert_refused(&Sandbox::with(&shared, "keep = { last = 1 }"), "nothing is deleted from");
    assert_refused(&Sandbox::with(&shared, "[job.other]\nsource = 'b'\nrepository = 'main'"), "takes one job");
}

#[test]
fn remove_local_never_takes_the_passphrase_file() {
    let repository = format!("{FOLDER}\npassphrase = {{ file = 'source/vault.pass' }}");
    assert_refused(&Sandbox::with(&repository, "remove-local = true"), "vault.pass; move that file");
    Sandbox::with(&repository, "remove-local = true\nexclude = ['*.pass']").run("validate plan.toml").ok();
}

#[test]
fn a_file_that_is_no_manifest_is_refused() {
    let sandbox = Sandbox::new();
    for (bytes, message) in [
        (&b""[..], "needs a [repository.NAME] table"),
        (b"\xff\xfe[\0", "save it as UTF-8"),
        (&vec![b'#'; 2 << 20], "larger than 1 MiB"),
        (&[b"a = ".as_slice(), &[b'['; 100_000]].concat(), "not valid TOML"),
    ] {
        fs::write(sandbox.path("plan.toml"), bytes).unwrap();
        assert_refused(&sandbox, message);
    }
    sandbox.run("missing.toml").exits(2).says("missing.toml: cannot read the manifest");
}

#[test]
fn spelling_and_line_endings_do_not_change_the_meaning() {
    let sandbox = Sandbox::new();
    let meaning = |text: &str| {
        sandbox.set_manifest(text);
        let manifest = arius_run::manifest::Manifest::load(&sandbox.path("plan.toml")).unwrap();
        let job = &manifest.jobs[0];
        let times = job.schedule.as_ref().unwrap().on_calendar();
        format!("{:?}", (&job.repositories, &job.sources, &job.steps, times, job.timeout, job.max_shrink))
    };
    let clean = format!(
        "[repository.main]\n{AZURE}\npassphrase = 'x'\ntier = 'archive'\nregion = 'northeurope'\n\
         upload-limit = '1.5MB/s'\ndownload-limit = {{ '08:00' = '1MB/s', '23:00' = 'off' }}\nbundle-below = '2MiB'\n\
         [job.a]\nsource = 'source'\nrepository = 'main'\nsteps = ['archive']\nschedule = 'daily'\n\
         timeout = '90m'\nmax-shrink = '20%'\n"
    );
    let expected = meaning(&clean);
    assert!(expected.contains("Some(1500000)"), "{expected}");
    assert_eq!(meaning(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), expected);
    for (plain, typed) in [
        ("'archive'", "'Archive'"),
        ("'photos'", "'Photos'"),
        ("northeurope", "North Europe"),
        ("1.5MB/s", "1.5 MB/s"),
        ("1.5MB/s", "12 Mbit/s"),
        ("'08:00'", "'8:00'"),
        ("off", "Off"),
        ("2MiB", "2 mib"),
        ("'source'", "'./source/'"),
        ("daily", "@Daily"),
        ("daily", " 0  0 * * * "),
        ("90m", "1 hour 30 min"),
        ("90m", "1.5H"),
        ("20%", "20 %"),
    ] {
        assert_eq!(meaning(&clean.replace(plain, typed)), expected, "{typed}");
    }
}

#[test]
fn paths_start_at_the_manifest_or_at_home_and_may_be_in_any_script() {
    let sandbox = Sandbox::new();
    sandbox.write("Foto's 写真/é.txt", "content");
    fs::create_dir(sandbox.path("réglages")).unwrap();
    let text = "state-dir = '~/état'\n[repository.'coffre fort']\npath = 'архив'\nencrypt = false\n\
                [job.'写真']\nsource = \"../source/Foto's 写真\"\nrepository = 'coffre fort'";
    fs::write(sandbox.path("réglages/plan.toml"), text).unwrap();
    sandbox.run("réglages/plan.toml").ok().says("写真: archive");
    assert!(sandbox.path("réglages/архив/snapshots").is_dir() && sandbox.path("état/journal.sqlite").is_file());
    sandbox.run("restore réglages/plan.toml --to out").ok();
    assert_eq!(fs::read(sandbox.path("out/é.txt")).unwrap(), b"content");
}

#[test]
fn a_repository_with_no_job_can_be_browsed_and_restored() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.archive();
    sandbox.lose_state();
    sandbox.set_manifest(&format!("state-dir = 'state'\n[repository.found]\n{PLAIN_FOLDER}"));
    sandbox.run("validate plan.toml").ok();
    sandbox.run("plan.toml").exits(2).says("nothing to run");
    sandbox.run("snapshots plan.toml").ok().says("job photos");
    sandbox.run("ls plan.toml").ok().says("first.txt");
    sandbox.assert_restores_source();
}

#[test]
fn a_first_day_s_slips_get_a_way_on() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("beach.jpg", "sand");
    sandbox.run("missing.toml").exits(2).says("`arius-run init` writes one");
    sandbox.run("plan.toml ls").exits(2).says("`arius-run ls PLAN`");
    sandbox.run("ls plan.toml").exits(1).says("run a job to create it");
    let text = fs::read_to_string(sandbox.path("plan.toml")).unwrap();
    sandbox.set_manifest(&format!("metrics-file = 'nowhere/a.prom'\n{text}"));
    sandbox.run("plan.toml").ok().says("nowhere/a.prom: No such file or directory (os error 2)\n");
    assert_eq!(sandbox.run("find plan.toml beach").ok().says("no file matches `beach`").stdout, "");
    assert_eq!(sandbox.run("find plan.toml beach*").ok().stderr, "");
}

#[test]
fn a_renamed_manifest_keeps_its_snapshots_and_history_and_a_copy_starts_a_new_history() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "schedule = 'monthly'");
    sandbox.write("file", "content");
    sandbox.archive();
    fs::copy(sandbox.path("plan.toml"), sandbox.path("copy.toml")).unwrap();
    sandbox.run("history copy.toml").ok().says("No runs yet");
    sandbox.run("status copy.toml").exits(1).says("overdue");
    sandbox.run("--due copy.toml").ok().says("no change");
    sandbox.run("status copy.toml").ok();

    fs::rename(sandbox.path("plan.toml"), sandbox.path("moved.toml")).unwrap();
    sandbox.run("history moved.toml").ok().says("done");
    sandbox.run("status moved.toml").ok();

    sandbox.run("moved.toml").ok();
    fs::copy(sandbox.path("moved.toml"), sandbox.path("later-copy.toml")).unwrap();
    sandbox.run("history later-copy.toml").ok().says("No runs yet");
    assert_eq!(sandbox.run("history moved.toml").ok().stdout.matches("done").count(), 2);
}
