//! `--at`, globs, `--exclude` and the names of pointers.

use std::fs;

use crate::support::files::{contents_under, text_of};
use crate::support::sandbox::RunOutput;
use crate::support::vault::{PLAIN, Vault};

const LOS_ANGELES: &str = "PST8PDT,M3.2.0,M11.1.0";

/// It is noon there on the first of January.
fn in_los_angeles(vault: &Vault, words: &str, time: &str) -> RunOutput {
    let mut command = vault.command(words);
    RunOutput::of(command.args(["--at", time]).env("TZ", LOS_ANGELES).env("ARIUS_RUN_NOW", "2027-01-01T20:00:00Z"))
}

#[test]
fn a_time_means_the_last_snapshot_up_to_then_in_the_local_zone() {
    let vault = Vault::in_folder(PLAIN, "");
    for (time, text) in [
        ("2026-12-29T03:00:00Z", "evening of the 28th"),
        ("2026-12-30T03:00:00Z", "evening of the 29th"),
        ("2027-01-01T07:00:00Z", "late on the 31st"),
        ("2027-01-01T09:00:00Z", "early on the 1st"),
    ] {
        vault.write("diary", text);
        vault.snapshot_at(time);
    }
    for (time, text) in [
        ("2026-12-29", "evening of the 29th"),
        ("2026-12-29 18:59", "evening of the 28th"),
        ("2026-12-29 19:00", "evening of the 29th"),
        ("Yesterday", "late on the 31st"),
        ("3 days ago", "evening of the 28th"),
    ] {
        assert_eq!(in_los_angeles(&vault, "cat plan.toml diary", time).ok().stdout, text, "{time}");
    }
    in_los_angeles(&vault, "restore plan.toml --to out", "2026-12-29").ok();
    assert_eq!(text_of(vault.path("out/diary")), "evening of the 29th");
    in_los_angeles(&vault, "ls plan.toml", "yesterday").ok().says("16 B");
    in_los_angeles(&vault, "diff plan.toml", "2026-12-28").ok().says("from 2026-12-29T03").says("modified");

    let plan = text_of(vault.path("plan.toml")) + "[repository.usb]\npath = 'usb'\nencrypt = false\n";
    fs::write(vault.path("both.toml"), plan).unwrap();
    in_los_angeles(&vault, "copy both.toml --from main --to usb", "2026-12-29").ok();
    assert_eq!(vault.run("cat both.toml diary --repository usb").ok().stdout, "evening of the 29th");

    in_los_angeles(&vault, "ls plan.toml", "2026-12-27").exits(1).says("its first is from 2026-12-28 19:00");
    in_los_angeles(&vault, "ls plan.toml", "12/29/26").exits(2).says("is not a time");
    in_los_angeles(&vault, "ls plan.toml --snapshot 2026", "today").exits(2);
    RunOutput::of(vault.command("snapshots plan.toml").env("TZ", LOS_ANGELES)).ok().says("Z  2026-12-28 19:00");
}

fn with_photos() -> Vault {
    let vault = Vault::in_folder(PLAIN, "");
    for path in ["top.jpg", "2019/a.jpg", "2019/a.raw", "2019/cache/b.jpg", "2020/c.jpg", "[2]/d.txt", "2/e.txt"] {
        vault.write(path, path);
    }
    vault.snapshot();
    vault
}

#[track_caller]
fn restored(vault: &Vault, flags: &str) -> String {
    vault.run(&format!("restore plan.toml --to out {flags}")).ok();
    let texts = contents_under(vault.path("out")).into_values().map(|bytes| String::from_utf8(bytes).unwrap());
    let paths = Vec::from_iter(texts).join(" ");
    fs::remove_dir_all(vault.path("out")).unwrap();
    paths
}

#[test]
fn a_path_is_a_glob_only_where_nothing_has_that_very_name() {
    let vault = with_photos();
    assert_eq!(restored(&vault, "--path *.jpg"), "2019/a.jpg 2019/cache/b.jpg 2020/c.jpg top.jpg");
    assert_eq!(restored(&vault, "--path ./*.jpg"), "top.jpg");
    assert_eq!(restored(&vault, "--path 20*/*.jpg --path 2019/a.raw"), "2019/a.jpg 2019/a.raw 2020/c.jpg");
    assert_eq!(restored(&vault, "--path 202?"), "2020/c.jpg");
    assert_eq!(restored(&vault, "--path [2]"), "[2]/d.txt");
    assert_eq!(restored(&vault, "--path [12]"), "2/e.txt");
    assert_eq!(restored(&vault, "--path 2019/a.jpg.pointer.arius"), "2019/a.jpg");
    vault.run("ls plan.toml top.jpg.pointer.arius").ok().says("top.jpg");
    for path in ["*.png", "a[", "gone.pointer.arius"] {
        vault.run(&format!("restore plan.toml --to out --path *.jpg --path {path}")).exits(1).says("nothing at");
        assert!(!vault.path("out").exists());
    }
}

#[test]
fn an_exclusion_leaves_out_files_and_whole_folders() {
    let vault = with_photos();
    assert_eq!(restored(&vault, "--exclude *.txt --exclude 2019"), "2020/c.jpg top.jpg");
    assert_eq!(restored(&vault, "--path 2019 --exclude cache/ --exclude *.raw"), "2019/a.jpg");
    assert_eq!(restored(&vault, "--path *.jpg --exclude cache --exclude /top.jpg"), "2019/a.jpg 2020/c.jpg");
    vault.run("restore plan.toml --to out --path 2019/a.jpg --exclude 2019").exits(1).says("excluded");
    vault.run("restore plan.toml --to out --exclude ../x").exits(2);
}
