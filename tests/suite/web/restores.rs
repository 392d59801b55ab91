//! Restoring from the pages.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use super::site::{Reply, SERVE, Site};
use crate::support::container::Container;
use crate::support::files::{names_in, text_of};
use crate::support::mounts::{Disk, Format, enter_private_namespace};
use crate::support::proxy::{Fault, Operation, Proxy};
use crate::support::sandbox::{PLAIN_FOLDER, Sandbox, noise};
use crate::support::vault::{LARGE, PLAIN, Vault};

const COPIES: &str = "chunks-rehydrated/";

fn ask(site: &Site, path: &str, place: &str) -> Reply {
    site.get(&format!("{}&place={place}", site.about("/restore", path))).is(200)
}

/// Two photos that are in the Archive tier, and no longer on the disk.
fn archived() -> (Proxy, Vault) {
    let container = Container::in_memory();
    let proxy = container.proxy().like_azure();
    let vault = Vault::behind(&proxy, &container, PLAIN, "");
    vault.write("cold/a.jpg", noise(1, LARGE));
    vault.write("cold/b.jpg", noise(2, LARGE));
    vault.snapshot();
    fs::remove_dir_all(vault.source("cold")).unwrap();
    (proxy, vault)
}

#[test]
fn a_file_that_differs_is_replaced_only_on_request() {
    let sandbox = Sandbox::with(PLAIN_FOLDER, "");
    sandbox.write("docs/lost.txt", "lost");
    sandbox.write("docs/edited.txt", "old");
    sandbox.archive();
    fs::remove_file(sandbox.source("docs/lost.txt")).unwrap();
    sandbox.write("docs/edited.txt", "new");
    let site = Site::of(&sandbox);
    let question = ask(&site, "docs", "in-place").says("brings back 1 file").says("different from the backup: 1 item");
    assert!(!sandbox.source("docs/lost.txt").exists());
    site.submit(&question, "/restores", &[]).is(303);
    site.until("/restores", "Done, with exceptions").says("docs/edited.txt").lacks("--overwrite");
    assert_eq!([text_of(sandbox.source("docs/lost.txt")), text_of(sandbox.source("docs/edited.txt"))], ["lost", "new"]);

    site.submit(&ask(&site, "docs/edited.txt", "replacing").says("lost for good"), "/restores", &[]);
    site.until("/restores", "Done</span>");
    assert_eq!(text_of(sandbox.source("docs/edited.txt")), "old");
}

#[test]
fn a_file_that_was_brought_back_outlasts_the_next_removal() {
    let sandbox = Sandbox::plain_with_a_file("remove-local = true\nremove-after = '0s'");
    sandbox.archive();
    let site = Site::of(&sandbox);
    site.get("/files").says("Not on disk");
    site.submit(&ask(&site, "first.txt", "in-place").lacks("Into a new folder"), "/restores", &[]);
    site.until("/restores", "Done</span>");
    sandbox.archive();
    assert_eq!(text_of(sandbox.source("first.txt")), "first");
}

#[test]
fn a_new_folder_is_new_and_lies_in_restore_to() {
    let sandbox = Sandbox::plain_with_a_file("[web]\nrestore-to = 'restored'");
    sandbox.archive();
    fs::create_dir_all(sandbox.path("restored/taken")).unwrap();
    fs::create_dir(sandbox.path("outside")).unwrap();
    symlink("../outside", sandbox.path("restored/link")).unwrap();
    let site = Site::of(&sandbox);
    let question = ask(&site, "", "new-folder");
    let absolute = sandbox.path("outside");
    for name in ["", ".", "..", "../outside", absolute.to_str().unwrap(), "link", "taken", "a\nb"] {
        site.submit(&question, "/restores", &[("name", name)]).is(400);
    }
    site.submit(&question, "/restores", &[("name", "mine")]).is(303);
    site.until("/restores", "Done</span>");
    assert_eq!(text_of(sandbox.path("restored/mine/first.txt")), "first");
    assert_eq!(names_in(sandbox.path("restored")), ["link", "mine", "taken"]);
    assert!(names_in(sandbox.path("outside")).is_empty());
}

#[test]
fn an_old_manifest_cannot_be_put_in_place_of_the_current_one() {
    let sandbox = Sandbox::plain_with_a_file("");
    let manifest = "state-dir = '../state'\nrepository.main = { path = '../vault', encrypt = false }\n\
                    [job.photos]\nsource = '.'\nrepository = 'main'\n";
    sandbox.write("plan.toml", format!("{manifest}before = ['true']\n"));
    sandbox.run("source/plan.toml").ok();
    sandbox.write("plan.toml", manifest);
    let site = Site::logged_in(&mut sandbox.command(&SERVE.replace("plan", "source/plan")));
    for path in ["plan.toml", "", "plan.toml.pointer.arius", "plan.toml.POINTER.arius", "Plan.toml"] {
        ask(&site, path, "replacing").says("belongs to the backup program").lacks("Overwrite and restore");
    }
    site.submit(&ask(&site, "plan.toml", "in-place"), "/restores", &[("place", "replacing")]);
    site.until("/restores", "belongs to the backup program");
    assert_eq!(text_of(sandbox.source("plan.toml")), manifest);
}

#[test]
fn a_manifest_is_not_replaced_under_another_spelling_of_its_accents() {
    let sandbox = Sandbox::plain_with_a_file("");
    let manifest = "state-dir = '../state'\nrepository.main = { path = '../vault', encrypt = false }\n\
                    [job.photos]\nsource = '.'\nrepository = 'main'\n";
    sandbox.write("caf\u{e9}.toml", manifest);
    sandbox.run("source/caf\u{e9}.toml").ok();
    let site = Site::logged_in(&mut sandbox.command(&SERVE.replace("plan", "source/caf\u{e9}")));
    ask(&site, "cafe\u{301}.toml", "replacing").says("belongs to the backup program");
}

#[test]
fn a_restore_into_a_new_folder_waits_for_its_disk() {
    let (proxy, vault) = archived();
    let site = Site::of(&vault);
    let fields = [("name", "mine"), ("priority", "standard")];
    site.submit(&ask(&site, "cold", "new-folder"), "/restores", &fields).is(303);
    site.until("/restores", "Waiting for 2 files");
    site.server.end_with(Signal::TERM).ok();

    fs::rename(vault.path("source"), vault.path("unplugged")).unwrap();
    proxy.release(COPIES);
    let site = Site::of(&vault);
    site.until("/restores", "may not be mounted");
    assert!(!vault.path("source").exists());
    fs::rename(vault.path("unplugged"), vault.path("source")).unwrap();
    site.until("/restores", "Brought back 2 files");

    // The same order again makes the folder again.
    fs::remove_dir_all(vault.source("mine")).unwrap();
    site.submit(&ask(&site, "cold", "new-folder"), "/restores", &fields).is(303);
    assert!(vault.source("mine").is_dir());
}

#[test]
fn a_restore_from_the_archive_tier_asks_first_and_outlives_the_server() {
    let (proxy, vault) = archived();
    let site = Site::of(&vault);
    site.get(&site.about("/files", "cold")).says("Cold storage").lacks("/thumbnail?");
    for page in ["/thumbnail", "/download"] {
        site.get(&site.about(page, "cold/a.jpg")).is(409);
    }
    site.get(&site.about("/download", "cold")).is(409).says("choose Restore");
    ask(&site, "cold", "replacing").says("they replace none");
    let question = ask(&site, "cold", "in-place").says("Up to 15 hours").says("Often under an hour").says("EUR 0.");
    site.submit(&question, "/restores", &[]);
    site.until("/restores", "more than was accepted");
    site.submit(&question, "/restores", &[("priority", "high"), ("price-high", "0")]);
    site.server.until(|| site.get("/restores").text().matches("more than was accepted").count() == 2);
    assert_eq!(proxy.count(Operation::Copy, COPIES), 0);

    site.submit(&question, "/restores", &[("priority", "high")]);
    site.until("/restores", "Waiting for 2 files");
    site.get(&site.about("/files", "cold")).says("On its way");
    site.server.end_with(Signal::KILL);

    assert_eq!(proxy.release(COPIES), 2);
    let site = Site::of(&vault);
    site.until("/restores", "Brought back 2 files").says("Done</span>");
    assert_eq!(fs::read(vault.source("cold/b.jpg")).unwrap(), noise(2, LARGE));
    assert_eq!(proxy.count(Operation::Copy, COPIES), 2);
    assert!(vault.names(COPIES).is_empty());
}

#[test]
#[ignore = "needs root, for a disk"]
fn an_accepted_restore_outlasts_a_power_cut_and_a_store_that_is_down() {
    enter_private_namespace();
    let (proxy, vault) = archived();
    vault.lose_state();
    let mut disk = Disk::new(Format::Ext4, vault.path("state"));
    let site = Site::of(&vault);
    site.submit(&ask(&site, "cold", "in-place"), "/restores", &[("priority", "standard")]).is(303);
    site.server.end_with(Signal::KILL);
    disk.cut_power();

    proxy.inject(|_| Some(Fault::Answer(503, "ServerBusy")));
    let site = Site::logged_in(vault.command(SERVE).env("ARIUS_RUN_PATIENCE", "100ms"));
    site.until("/restores", "ServerBusy").says("Waiting for cold storage");
    proxy.heal();
    site.until("/restores", "Waiting for 2 files");
    proxy.release(COPIES);
    site.until("/restores", "Brought back 2 files");
    assert_eq!(proxy.count(Operation::Copy, COPIES), 2);
}

#[test]
fn a_failed_copy_is_not_paid_for_again_unasked_and_a_cancelled_restore_stays_so() {
    let (proxy, vault) = archived();
    let site = Site::of(&vault);
    site.submit(&ask(&site, "cold/a.jpg", "in-place"), "/restores", &[("priority", "standard")]);
    site.until("/restores", "Waiting for 1 file");
    proxy.fail_copies(COPIES);
    let failed = site.until("/restores", "try again to see the price");
    assert_eq!(proxy.count(Operation::Copy, COPIES), 1);

    site.submit(&site.submit(&failed, "/restore", &[]), "/restores", &[("priority", "standard")]);
    site.submit(&site.until("/restores", "You can close this page"), "/restores/cancel", &[]);
    site.server.end_with(Signal::TERM).ok();
    proxy.release(COPIES);
    Site::of(&vault).get("/restores").says("Cancelled").lacks("You can close this page");
}

#[test]
#[ignore = "needs moto"]
fn a_bucket_offers_its_own_priorities_in_its_own_currency() {
    let bucket = Container::on_moto();
    let vault = Vault::behind(&bucket, &bucket, &format!("{PLAIN}\ntier = 'deep-archive'"), "");
    vault.write("a.jpg", noise(1, LARGE));
    vault.snapshot();
    fs::remove_file(vault.source("a.jpg")).unwrap();
    let site = Site::of(&vault);
    site.get("/usage?repository=main").says("<dt>Cost a month</dt><dd>USD");
    let question = ask(&site, "a.jpg", "in-place").says("Up to 48 hours").says("USD 0.").lacks("Express");
    site.submit(&question, "/restores", &[("priority", "bulk")]);
    site.until("/restores", "Done</span>");
    assert_eq!(fs::read(vault.source("a.jpg")).unwrap(), noise(1, LARGE));
}

#[test]
fn each_of_several_sources_gets_its_own_files_back() {
    let sandbox = Sandbox::new();
    sandbox.set_manifest(
        "state-dir = 'state'\nrepository.main = { path = 'vault', encrypt = false }\n\
         [job.photos]\nrepository = 'main'\n\
         source = { one = 'source/a', two = 'source/b', 'dump.sql' = { command = ['echo', 'rows'] } }",
    );
    sandbox.write("a/first", "first");
    sandbox.write("b/second", "second");
    sandbox.archive();
    fs::remove_file(sandbox.source("b/second")).unwrap();
    let site = Site::of(&sandbox);
    site.get(&site.get(&site.about("/file", "dump.sql")).link("/text?")).says("rows");
    site.submit(&ask(&site, "two", "in-place").lacks("Into a new folder"), "/restores", &[]);
    site.until("/restores", "Done</span>");
    assert_eq!(text_of(sandbox.source("b/second")), "second");
    assert_eq!(names_in(sandbox.source("")), ["a", "b"]);
    // A command's output has no place on the disk.
    ask(&site, "dump.sql", "in-place").lacks("This brings back");
}
