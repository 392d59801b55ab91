//! `ls`, `diff`, `find`, `stats`, and finding one's way after a disaster.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::container::Container;
use crate::support::sandbox::{PASSPHRASE, Sandbox, noise};
use crate::support::tree::Tree;
use crate::support::vault::{LARGE, PLAIN, Vault};

fn columns(vault: &Vault, words: &str, keys: [&str; 2]) -> Vec<String> {
    let line = |row: &Value| keys.map(|key| row[key].as_str().unwrap()).join(" ");
    vault.run(&format!("{words} --json")).ok().json_lines().iter().map(line).collect()
}

#[test]
fn ls_shows_pointer_local_file_and_repository() {
    let vault = Vault::in_folder(PLAIN, "write-pointers = true");
    for path in ["a/both", "a/deep/gone", "a/local", "pointer"] {
        vault.write(path, path);
    }
    vault.snapshot();
    for path in ["a/deep/gone", "a/deep/gone.pointer.arius", "a/local.pointer.arius", "pointer"] {
        fs::remove_file(vault.source(path)).unwrap();
    }
    let listed = |words: &str| -> Vec<_> {
        let ends = |line: &str| format!("{} {}", &line[..3], line.rsplit(' ').next().unwrap());
        vault.run(&format!("ls plan.toml {words}")).ok().stdout.lines().map(ends).collect()
    };
    assert_eq!(listed(""), ["-LR a/", "PLR a/both", "-LR a/deep/", "--R a/deep/gone", "-LR a/local", "P-R pointer"]);
    assert_eq!(listed("a/ --depth 1"), ["PLR a/both", "-LR a/deep/", "-LR a/local"]);
    assert_eq!(listed("./pointer"), ["P-R pointer"]);
    vault.run("ls plan.toml a/bot").exits(1).says("has nothing at a/bot");
}

#[test]
fn diff_tells_content_from_attributes() {
    let vault = Vault::in_folder(PLAIN, "");
    for path in ["chmod", "edited", "old/removed", "retyped", "same"] {
        vault.write(path, path);
    }
    let first = vault.snapshot();
    vault.run("diff plan.toml").exits(1).says("first snapshot");
    fs::set_permissions(vault.source("chmod"), fs::Permissions::from_mode(0o400)).unwrap();
    fs::remove_dir_all(vault.source("old")).unwrap();
    fs::remove_file(vault.source("retyped")).unwrap();
    std::os::unix::fs::symlink("same", vault.source("retyped")).unwrap();
    vault.write("edited", "EDITED");
    vault.write("added", "added");
    let second = vault.snapshot();
    let diff = |ids: &str| columns(&vault, &format!("diff plan.toml {ids}"), ["change", "path"]).join(", ");
    let expected = "added added, attributes chmod, modified edited, removed old, removed old/removed, \
                    removed retyped, added retyped";
    assert_eq!([diff(""), diff(&first)], [expected; 2]);
    assert!(diff(&format!("{second} {first}")).starts_with("removed added"));
    assert_eq!(diff(&second), "");
}

#[test]
fn find_shows_each_version_once() {
    let vault = Vault::in_folder(PLAIN, "");
    vault.write("2019/IMG.jpg", "one");
    vault.write("2019/deleted.jpg", "deleted");
    let first = vault.snapshot();
    fs::remove_file(vault.source("2019/deleted.jpg")).unwrap();
    let second = vault.snapshot();
    vault.write("2019/IMG.jpg", "two");
    vault.snapshot();
    vault.write("back\\slash.txt", "stored under a stand-in");
    let last = vault.snapshot();
    let found = |glob: &str| columns(&vault, &format!("find plan.toml {glob}"), ["snapshot", "path"]);
    let versions =
        [format!("{last} 2019/IMG.jpg"), format!("{second} 2019/IMG.jpg"), format!("{first} 2019/deleted.jpg")];
    assert_eq!(found("*.jpg"), versions);
    assert_eq!(found("-i 2019/img.*"), versions[..2]);
    assert_eq!(found("*slash.txt").len(), 1);
    vault.run(&format!("forget plan.toml {first}")).ok();
    vault.run("find plan.toml deleted.*").ok().says("(in the trash)");
    vault.run("find plan.toml [").exits(2);
}

#[test]
fn stats_gives_sizes_by_job_and_tier_with_growth_and_costs() {
    let container = Container::in_memory();
    let vault = Vault::behind(&container, &container, PLAIN, "[job.twin]\nsource = 'source'\nrepository = 'main'");
    for path in ["a", "copy-of-a"] {
        vault.write(path, noise(1, LARGE));
    }
    vault.snapshot();
    container.move_to_tier(&vault.names("chunks/").pop().unwrap(), "Cold");
    vault.write("b", noise(2, 2 * LARGE));
    vault.snapshot();
    let stats = vault.report("stats plan.toml");
    assert_eq!(stats["deduplicated_bytes"], 3 * LARGE);
    assert_eq!(stats["jobs"].as_array().unwrap().len(), 2);
    for part in [&stats, &stats["jobs"][0], &stats["jobs"][1]] {
        assert_eq!([&part["stored"]["cold"]["count"], &part["stored"]["archive"]["count"]], [1, 1]);
    }
    let job = &stats["jobs"][0];
    assert_eq!(job["logical"]["bytes"], 4 * LARGE);
    assert_eq!([0, 1].map(|at| job["growth"][at]["deduplicated_bytes"].clone()), [LARGE, 3 * LARGE]);
    let quote = &vault.report("restore plan.toml --job twin --to out --dry-run")["quote"];
    assert_eq!(
        [&stats["cost"]["full_restore"], &stats["cost"]["full_restore_high"]],
        [&quote["standard"], &quote["high"]]
    );
    vault
        .run("stats plan.toml")
        .ok()
        .says("4.0 KiB ##########\n")
        .says("archive tier")
        .says("a month")
        .says("full restore");
}

#[test]
fn after_a_disaster_a_repository_alone_is_enough() {
    let container = Container::in_memory();
    let vault =
        Vault::behind(&container, &container, "", "[job.papers]\nsource = 'source/papers'\nrepository = 'main'");
    vault.write("photo.jpg", noise(1, LARGE));
    vault.write("papers/tax.pdf", "tax");
    vault.snapshot();

    let new = Sandbox::new();
    new.set_manifest(&format!(
        "state-dir = 'state'\n[repository.main]\n{}passphrase = '{PASSPHRASE}'",
        container.toml()
    ));
    new.run("snapshots plan.toml").ok().says("job papers").says("job photos");
    new.run("restore plan.toml --to out").exits(1).says("pick one with --job: papers, photos");
    new.run("ls plan.toml --job papers").ok().says("--R archived").says("tax.pdf");
    assert_eq!(new.run("find plan.toml tax.pdf --json").ok().json_lines().len(), 2);
    new.run("restore plan.toml --to out --job photos --max-cost 0.10").ok();
    vault.source_tree().assert_equals(&Tree::read(&new.path("out")).without_folder_times());
}
