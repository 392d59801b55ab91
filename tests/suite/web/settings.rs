//! Editing the manifest from the archive pane.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};

use super::site::{Reply, Site};
use crate::support::files::{chmod, mode_of, names_in, text_of};
use crate::support::mounts::{Disk, Format, View, enter_private_namespace};
use crate::support::sandbox::Sandbox;

const SETTINGS: &str = "/job/settings?job=photos";

fn turn_on_fast_hash(site: &Site, form: &Reply) -> Reply {
    site.submit(form, "/job/settings", &[("on-disk", "files"), ("frequency", "never"), ("fast-hash", "on")])
}

#[test]
fn saving_changes_only_its_keys_and_takes_effect() {
    let sandbox = Sandbox::plain_with_a_file("fast-hash = false   # too risky?\n# The end.");
    fs::rename(sandbox.path("plan.toml"), sandbox.path("real.toml")).unwrap();
    symlink("real.toml", sandbox.path("plan.toml")).unwrap();
    chmod(sandbox.path("real.toml"), 0o640);
    let before = text_of(sandbox.path("real.toml"));
    let site = Site::of(&sandbox);
    let choices = [("on-disk", "files-and-pointers"), ("fast-hash", "on"), ("frequency", "daily"), ("time", "02:30")];
    let others = [("before", "touch"), ("source", "/"), ("passphrase", "mine")];
    site.submit(&site.get(SETTINGS), "/job/settings", &[&choices[..], &others].concat()).is(303);

    let changed = "true   # too risky?\nwrite-pointers = true\nschedule = \"30 2 * * *\"\n";
    assert_eq!(text_of(sandbox.path("real.toml")), before.replace("false   # too risky?\n", changed));
    assert_eq!(mode_of(sandbox.path("real.toml")), 0o640);
    assert!(sandbox.path("plan.toml").is_symlink());
    site.get(SETTINGS).says("value=\"02:30\"").says("value=\"daily\" selected");
    // A job with a schedule that has never run is due at once.
    site.server.until(|| sandbox.source("first.txt.pointer.arius").exists());
}

#[test]
fn what_is_invalid_or_out_of_date_is_not_saved() {
    let sandbox = Sandbox::plain_with_a_file("keep = { last = 3 }");
    let plan = sandbox.path("plan.toml");
    let before = text_of(&plan);
    let site = Site::of(&sandbox);
    let form = site.get(SETTINGS);
    for custom in ["61 * * * *", "daily\"\nbefore = [\"touch\"]\n#", ""] {
        let fields = [("on-disk", "files"), ("frequency", "custom"), ("custom", custom)];
        site.submit(&form, "/job/settings", &fields).is(400).says("job.photos.schedule");
    }
    site.submit(&form, "/job/settings", &[("on-disk", "pointers"), ("frequency", "never")]).is(400).says("only copy");
    assert_eq!(text_of(&plan), before);

    let edited = before + "# A thought.\n";
    fs::write(&plan, &edited).unwrap();
    let fresh_form = turn_on_fast_hash(&site, &form).is(409).says("nothing was saved");
    assert_eq!(text_of(&plan), edited);
    turn_on_fast_hash(&site, &fresh_form).is(303);
    assert!(text_of(&plan).contains("# A thought.") && text_of(&plan).contains("fast-hash = true"));
}

#[test]
fn replacing_files_shows_what_would_go_and_waits_for_a_yes() {
    let sandbox = Sandbox::plain_with_a_file("remove-after = '1h'\nexclude = ['*.tmp']");
    sandbox.write("stays.tmp", "excluded");
    let plan = sandbox.path("plan.toml");
    let site = Site::of(&sandbox);
    let ask = || {
        let asked =
            site.submit(&site.get(SETTINGS), "/job/settings", &[("on-disk", "pointers"), ("frequency", "never")]);
        site.until(asked.header("location"), "Yes, replace")
            .says("1 file (5 B) would be deleted")
            .says("first.txt")
            .lacks("stays.tmp")
    };
    let question = ask();
    site.submit(&question, "/job/removal", &[("preview", "another")]).is(400);
    site.submit(&question, "/job/removal/cancel", &[]).is(303);
    site.submit(&question, "/job/removal", &[]).is(400);

    let question = ask();
    fs::write(&plan, text_of(&plan) + "# A thought.\n").unwrap();
    site.submit(&question, "/job/removal", &[]).is(409);
    assert!(!text_of(&plan).contains("remove-local"));
    assert_eq!(names_in(sandbox.source("")), ["first.txt", "stays.tmp"]);

    site.submit(&ask(), "/job/removal", &[]).is(303);
    assert!(text_of(&plan).contains("remove-local = true") && text_of(&plan).contains("remove-after = '1h'"));
}

#[test]
#[ignore = "needs root, for a disk"]
fn a_manifest_outlasts_a_full_disk_and_a_power_cut() {
    enter_private_namespace();
    let sandbox = Sandbox::plain_with_a_file("");
    let text = text_of(sandbox.path("plan.toml")).replace("'state'", "'../state'");
    let mut disk = Disk::small(Format::Ext4, sandbox.path("disk"));
    let plan = sandbox.path("disk/plan.toml");
    fs::write(&plan, &text).unwrap();
    let site = Site::logged_in(&mut sandbox.command("serve disk/plan.toml --listen 127.0.0.1:0"));
    disk.fill();
    turn_on_fast_hash(&site, &site.get(SETTINGS)).is(500).says("No space left");
    assert_eq!(text_of(&plan), text);

    fs::remove_dir_all(sandbox.path("disk/filling")).unwrap();
    disk.sync();
    turn_on_fast_hash(&site, &site.get(SETTINGS)).is(303);
    drop(site);
    disk.cut_power();
    assert!(text_of(&plan).contains("fast-hash = true"));
}

#[test]
#[ignore = "needs root, to mount"]
fn a_manifest_is_saved_wherever_it_lies() {
    enter_private_namespace();
    let sandbox = Sandbox::plain_with_a_file("");
    let text = text_of(sandbox.path("plan.toml"));
    let _exfat = Disk::new(Format::Exfat, sandbox.path("exfat"));
    let _ntfs = Disk::new(Format::Ntfs, sandbox.path("ntfs"));
    fs::create_dir(sandbox.path("owned")).unwrap();
    let _fuse = View::bindfs(sandbox.path("owned"), sandbox.path("fuse"));
    for name in
        ["exfat/plan.toml", "ntfs/plan.toml", "fuse/plan.toml", "owned/other.toml", "outside.toml", "bound.toml"]
    {
        fs::write(sandbox.path(name), &text).unwrap();
    }
    chown(sandbox.path("owned/other.toml"), Some(1234), Some(5678)).unwrap();
    let bound = std::process::Command::new("mount")
        .arg("--bind")
        .args(["outside.toml", "bound.toml"].map(|name| sandbox.path(name)))
        .status();
    assert!(bound.unwrap().success());

    for name in ["exfat/plan.toml", "ntfs/plan.toml", "fuse/plan.toml", "owned/other.toml", "bound.toml"] {
        let site = Site::logged_in(&mut sandbox.command(&format!("serve {name} --listen 127.0.0.1:0")));
        turn_on_fast_hash(&site, &site.get(SETTINGS)).is(303);
        assert_eq!(text_of(sandbox.path(name)).trim_end(), format!("{}\nfast-hash = true", text.trim_end()));
    }
    assert!(std::process::Command::new("umount").arg(sandbox.path("bound.toml")).status().unwrap().success());
    assert!(text_of(sandbox.path("outside.toml")).contains("fast-hash"));
    assert!(!sandbox.path("state/bound.toml.before-edit").exists());
    let owned = fs::metadata(sandbox.path("owned/other.toml")).unwrap();
    assert_eq!([owned.uid(), owned.gid()], [1234, 5678]);
}
