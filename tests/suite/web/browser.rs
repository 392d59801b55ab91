//! The main paths, in Chromium. `tests/browser/main-paths.js` takes them.

use std::fs;
use std::process::Command;

use image::ImageFormat;

use super::site::{PASSWORD, SERVE, Site, picture};
use crate::support::sandbox::{FOLDER, RunOutput, Sandbox};

#[test]
#[ignore = "needs Chromium, and `npm ci` in tests/browser"]
fn a_person_finds_their_way_through_the_pages() {
    let sandbox = Sandbox::with(FOLDER, &format!("[web]\npassword = \"{PASSWORD}\"\nrestore-to = 'restored'"));
    sandbox.write("holiday/beach.jpg", picture(640, 480, ImageFormat::Jpeg));
    sandbox.write("holiday/hotel.png", picture(64, 48, ImageFormat::Png));
    sandbox.write("page.html", "<!doctype html><script>alert(1)</script>");
    sandbox.write("drawing.svg", "<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>");
    sandbox.write("<img src=x onerror=alert(1)>.txt", "</pre><script>alert(1)</script>");
    sandbox.archive();
    fs::write(sandbox.path("recovery-key"), sandbox.run("key export plan.toml").ok().stdout).unwrap();
    // With the state goes the note that the key was exported.
    sandbox.lose_state();
    sandbox.archive();
    fs::rename(sandbox.source("holiday/beach.jpg"), sandbox.path("beach.jpg")).unwrap();
    sandbox.archive();

    let site = Site::start(&mut sandbox.command(SERVE));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/main-paths.js");
    RunOutput::of(Command::new("node").arg(script).arg(site.link.as_str()).arg(sandbox.path(""))).ok();
}
