//! Who gets in, and which requests are refused.

use reqwest::Method;
use rustix::process::Signal;

use super::site::{PASSWORD, SERVE, Site, send};
use crate::support::sandbox::{PASSPHRASE, PLAIN_FOLDER, Sandbox};

const RUN: [(&str, &str); 1] = [("job", "photos")];

fn with_password(more: &str) -> Sandbox {
    Sandbox::plain_with_a_file(&format!("[web]\npassword = \"{PASSWORD}\"\n{more}"))
}

#[test]
fn nothing_is_shown_or_done_without_the_printed_link() {
    let sandbox = Sandbox::plain_with_a_file("");
    let mut site = Site::start(&mut sandbox.command(SERVE));
    for page in ["/", "/job?job=photos", "/files", "/download", "/thumbnail", "/usage", "/restores", "/key", "/other"] {
        assert_eq!(site.get(page).is(303).header("location"), "/login");
    }
    for action in ["/job/run", "/job/settings", "/restores", "/key"] {
        assert_eq!(site.post(action, &RUN).is(303).header("location"), "/login");
    }
    site.get("/login?token=").is(403);
    site.post("/login", &[("password", "")]).is(403);

    let welcome = site.get(site.link.as_str()).is(303);
    assert!(welcome.header("set-cookie").ends_with("HttpOnly; SameSite=Strict"));
    site.cookie = welcome.cookie();
    let overview = site.get("/").is(200).says("has no backup yet");
    assert!(overview.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!(overview.header("cache-control"), "no-store");
    site.post("/logout", &[]).is(303);
    site.get("/").is(303);
    assert!(sandbox.recorded_outcomes().is_empty());
    site.server.end_with(Signal::TERM).ok();
}

#[test]
fn wrong_passwords_close_the_login_and_leave_sessions_open() {
    let sandbox = with_password("");
    let mut site = Site::start(&mut sandbox.command(SERVE));
    assert_eq!(site.link.query(), None);
    let cookie = site.post("/login", &[("password", PASSWORD)]).cookie();
    assert!(!site.get("/login?token=the+pages'+password").headers.contains_key("set-cookie"));
    for _ in 0..5 {
        site.post("/login", &[("password", "wrong")]).is(403);
    }
    site.post("/login", &[("password", PASSWORD)]).is(429).says("Try again in");
    site.cookie = cookie;
    site.get("/").is(200);
}

#[test]
fn a_new_password_ends_every_session() {
    let sandbox = with_password("");
    let mut site = Site::start(&mut sandbox.command(SERVE));
    site.cookie = site.post("/login", &[("password", PASSWORD)]).cookie();
    sandbox.configure(PLAIN_FOLDER, "[web]\npassword = 'another'");
    site.server.signal(Signal::HUP);
    site.server.until(|| site.get("/").status == 303);
    site.post("/login", &[("password", PASSWORD)]).is(403);
    site.post("/login", &[("password", "another")]).is(303);
}

#[test]
fn an_address_that_others_can_reach_needs_a_password() {
    let sandbox = Sandbox::plain_with_a_file("");
    sandbox.run("serve plan.toml --listen 0.0.0.0:9797").exits(2).says("needs a `password`");
    sandbox.run("serve plan.toml --listen nas").exits(2).says("an IP address and a port");
    for (table, complaint) in [
        ("listen = '[::]:9797'", "web.listen: other machines can reach"),
        ("hosts = ['backup.example.org']", "need a `password`"),
        ("password = 'p'\nhosts = ['https://backup.example.org']", "no scheme"),
    ] {
        sandbox.configure(PLAIN_FOLDER, &format!("[web]\n{table}"));
        sandbox.run("validate plan.toml").exits(2).says(complaint);
    }
}

#[test]
fn other_names_and_other_origins_are_refused() {
    let sandbox = with_password("hosts = ['Backup.Example.org']");
    let mut site = Site::start(&mut sandbox.command(SERVE));
    let login = site.form("/login", &[("password", PASSWORD)]).header("host", "backup.example.org");
    let welcome = send(login.header("origin", "https://backup.example.org"));
    assert!(welcome.header("set-cookie").ends_with("; Secure"));
    site.cookie = welcome.cookie();

    for (host, status) in
        [("localhost:1", 200), ("[::1]", 200), ("other.example.org", 421), ("127.0.0.1.example.org", 421)]
    {
        send(site.request(Method::GET, "/").header("host", host)).is(status);
    }
    send(site.form("/job/run", &RUN)).is(403);
    for origin in ["null", "https://other.example.org", "http://127.0.0.1:1"] {
        send(site.form("/job/run", &RUN).header("origin", origin)).is(403);
    }
    send(site.request(Method::GET, "/").header("sec-fetch-site", "same-site").header("sec-fetch-dest", "image"))
        .is(403);
    site.get("/job/run?job=photos").is(405);
    site.get("/job?job=photos").says("has not run yet").says("Run now");
}

#[test]
fn the_recovery_key_is_shown_only_for_the_passphrase() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a");
    sandbox.archive();
    let site = Site::of(&sandbox);
    let question = site.get(&site.get("/").says("Save the recovery key").link("/key?"));
    site.submit(&question, "/key", &[("passphrase", "wrong")]).is(403).lacks("recovery-key");
    site.get("/").says("Save the recovery key");
    let sheet = site.submit(&question, "/key", &[("passphrase", PASSPHRASE)]).is(200);
    site.get("/").lacks("Save the recovery key");
    sheet.says(sandbox.run("key export plan.toml").ok().stdout.trim());
}

#[test]
fn a_port_that_is_taken_is_named() {
    let sandbox = Sandbox::plain_with_a_file("");
    let site = Site::of(&sandbox);
    let address = site.link.authority();
    sandbox.run(&format!("serve plan.toml --listen {address}")).exits(1).says(&format!("cannot listen on {address}"));
}
