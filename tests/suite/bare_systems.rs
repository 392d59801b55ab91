//! Systems that have no certificates and no time-zone files, as an empty container has none.

use std::fs;

use rcgen::string::PrintableString;
use rcgen::{CertificateParams, CertifiedKey, DistinguishedName, DnType, DnValue, Issuer, KeyPair};

use crate::support::files::run_script_with_mounts;
use crate::support::mock_azure::wire::{self, Server};
use crate::support::sandbox::{RunOutput, Sandbox};
use crate::support::tls::terminate_tls;

fn run_on_bare_system(sandbox: &Sandbox, script: &str) -> RunOutput {
    run_script_with_mounts(sandbox, &format!("mount -t tmpfs none /etc; mount -t tmpfs none /usr/share; {script}"))
}

/// A certificate that names one of Mozilla's roots as its issuer, and is signed by a key of our own.
fn naming_a_public_root() -> CertifiedKey<KeyPair> {
    let mut root = CertificateParams::default();
    root.distinguished_name = DistinguishedName::new();
    for (part, text) in [
        (DnType::CountryName, "US"),
        (DnType::OrganizationName, "Internet Security Research Group"),
        (DnType::CommonName, "ISRG Root X2"),
    ] {
        root.distinguished_name.push(part, DnValue::PrintableString(PrintableString::try_from(text).unwrap()));
    }
    let issuer = Issuer::new(root, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap());
    let signing_key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&signing_key, &issuer).unwrap();
    CertifiedKey { cert, signing_key }
}

fn with_bucket_behind(server: &Server, identity: &CertifiedKey<KeyPair>) -> Sandbox {
    let endpoint = terminate_tls(&server.origin, identity);
    let keys = "access-key = 'a'\nsecret-key = 's'\nencrypt = false";
    Sandbox::with(&format!("bucket = 'photos'\nendpoint = '{endpoint}'\n{keys}"), "")
}

#[test]
#[ignore = "needs root"]
fn without_system_certificates_the_bundled_roots_judge_a_server() {
    const CONNECT: &str = "ARIUS_RUN_PATIENCE=1s $RUN snapshots plan.toml";
    let server = Server::start(|_| async { Ok(wire::reply(403, &[], "").map(wire::whole)) });

    // No public root signs for a test. But only a client that has the root can find its signature wrong.
    let sandbox = with_bucket_behind(&server, &naming_a_public_root());
    run_on_bare_system(&sandbox, CONNECT).exits(1).says("BadSignature");

    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let sandbox = with_bucket_behind(&server, &own);
    run_on_bare_system(&sandbox, CONNECT).exits(1).says("UnknownIssuer");

    let with_own_file = format!("SSL_CERT_FILE=own.pem {CONNECT}");
    run_on_bare_system(&sandbox, &with_own_file).exits(1).says("No CA certificates");
    fs::write(sandbox.path("own.pem"), own.cert.pem()).unwrap();
    run_on_bare_system(&sandbox, &with_own_file).exits(1).says("403");
}

#[test]
#[ignore = "needs root"]
fn without_zone_files_a_schedule_follows_a_named_zone() {
    let sandbox = Sandbox::plain_with_a_file("schedule = '30 2 * * *'");
    let runs_at = |now: &str| {
        let script = format!("TZ=Europe/Brussels ARIUS_RUN_NOW={now} $RUN plan.toml --due --json");
        run_on_bare_system(&sandbox, &script).ok().json()["jobs"] != serde_json::json!([])
    };
    assert!(runs_at("2030-07-01T12:00Z"));
    assert!(!runs_at("2030-07-02T00:29Z"));
    assert!(runs_at("2030-07-02T00:30Z"));
}

#[test]
fn a_zone_that_does_not_exist_is_named_and_stops_no_archive() {
    let sandbox = Sandbox::plain_with_a_file("");
    let ran = RunOutput::of(sandbox.command("plan.toml").env("TZ", "Europe/Brusels"));
    ran.ok().says("TZ=Europe/Brusels is no known time zone").says("stored 1 new file");
}
