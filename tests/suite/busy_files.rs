//! Files that another program writes to while they are being archived.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::support::files::{in_place_of_binary, snapshot_of};
use crate::support::sandbox::{RunOutput, binary, noise};
use crate::support::vault::Vault;

const SPLITTING: &str = "encrypt = false\nsplit-above = '1MiB'\ntrash-for = '0s'\n";
/// One that is stored whole, and one that is split.
const SIZES: [usize; 2] = [2000, 3 << 19];

/// Archives while `write` is called again and again. Each read of the file is slowed, so that a write falls into it.
fn archive_while(vault: &Vault, mut write: impl FnMut(&File, u64) + Send) -> RunOutput {
    let path = vault.source("busy");
    let file = File::options().write(true).open(&path).unwrap();
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for count in (0..).take_while(|_| !has_ended.load(Relaxed)) {
                write(&file, count);
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let mut strace = in_place_of_binary(vault, "strace");
        strace.args(["-f", "-o", "/dev/null", "-e", "trace=pread64", "-e", "inject=pread64:delay_exit=150000", "-P"]);
        let ran = RunOutput::of(strace.arg(&path).args([binary(), "plan.toml", "--json"]));
        has_ended.store(true, Relaxed);
        ran
    })
}

fn overwrite(file: &File, count: u64) {
    file.write_all_at(&count.to_le_bytes(), 0).unwrap();
}

#[test]
fn a_file_that_only_grows_is_stored_as_it_was_when_opened_and_is_not_removed() {
    for size in SIZES {
        let vault = Vault::in_folder(SPLITTING, "remove-local = true\nremove-after = '0s'");
        vault.write("busy", noise(1, size));
        let append =
            |file: &File, count: u64| file.write_all_at(&count.to_le_bytes(), size as u64 + 8 * count).unwrap();
        let report = archive_while(&vault, append).ok().first_step()["report"].clone();
        assert_eq!((&report["complete"], &report["kept"]["in_use"]["count"]), (&true.into(), &1.into()));

        vault.run("restore plan.toml --to back").ok();
        let restored = fs::read(vault.path("back/busy")).unwrap();
        let now = fs::read(vault.source("busy")).unwrap();
        assert!(restored.len() >= size && restored.len() < now.len() && now.starts_with(&restored));
    }
}

#[test]
fn a_file_that_will_not_hold_still_is_stored_marked_and_never_removed() {
    for size in SIZES {
        let vault = Vault::in_folder(SPLITTING, "remove-local = true\nremove-after = '0s'");
        vault.write("busy", noise(1, size));
        let ran = archive_while(&vault, overwrite).exits(3).says("busy: stored as read");
        assert_eq!(ran.first_step()["report"]["unsteady"], 1);
        assert!(vault.source("busy").exists() && !vault.source("busy.pointer.arius").exists());

        vault.run("ls plan.toml").ok().says("changed while read");
        vault.run("restore plan.toml --to back").exits(3).says("mix of two versions");
        assert!(fs::read(vault.path("back/busy")).unwrap()[8..] == noise(1, size)[8..]);
    }
}

#[test]
fn keep_spares_the_last_steady_version_until_there_is_another() {
    let vault = Vault::in_folder(SPLITTING, "steps = ['archive']\nkeep = { last = 1 }");
    vault.write("busy", noise(1, 2000));
    vault.write("other", "other");
    // This snapshot is incomplete too, so only the file's mark can be what keeps it.
    vault.write("lost.pointer.arius", "0".repeat(64));
    let steady = snapshot_of(&vault.run("plan.toml --json").exits(3).first_step());
    archive_while(&vault, overwrite).exits(3).says(&steady);
    let newest = snapshot_of(&archive_while(&vault, overwrite).exits(3).says(&steady).first_step());
    vault.run("cleanup plan.toml").ok();
    assert_eq!(vault.kept(), [steady, newest]);

    let calm = snapshot_of(&vault.run("plan.toml --json").exits(3).first_step());
    vault.run("cleanup plan.toml").ok();
    assert_eq!(vault.kept(), [calm]);
}
