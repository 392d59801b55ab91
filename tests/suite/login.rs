//! The four kinds of `login`, over TLS, against a mock of the token services and of the storage account.
//!
//! A login reads the environment, so each one runs in a child process: this binary, running `child` alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use arius_run::monitor::Monitor;
use arius_run::store::{self, AzureLocation, Credential, Location, StoreOptions};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::support::mock_azure::wire::{self, Server};
use crate::support::tls::terminate_tls;

const TOKEN: &str = "the-token";
const EXPIRES_ON: u64 = 4_000_000_000;

#[test]
#[ignore = "the other tests run it, each with its own environment"]
fn child() {
    let variable = |name| std::env::var(name).expect("only the other login tests can run this");
    let location = Location::Azure(AzureLocation {
        account: Some("account".into()),
        container: "photos".into(),
        endpoint: Some(variable("TEST_ENDPOINT").parse().unwrap()),
        credential: Credential::Login(variable("TEST_LOGIN").parse().unwrap()),
    });
    let options = StoreOptions { location, upload_limit: Default::default(), download_limit: Default::default() };
    let list_twice = |store: Arc<dyn store::Store>| store.list_page("", None).and_then(|_| store.list_page("", None));
    match store::open(&options, &Monitor::default()).and_then(list_twice) {
        Ok(_) => eprint!("signed in"),
        Err(error) => eprint!("{:?}: {error}", error.kind),
    }
}

struct Cloud {
    home: TempDir,
    origin: String,
    /// Each request for a token: its URL, its identity header and its body.
    token_requests: Arc<Mutex<Vec<String>>>,
    _server: Server,
}

impl Cloud {
    fn start() -> Self {
        let token_requests = Arc::<Mutex<Vec<String>>>::default();
        let log = token_requests.clone();
        let server = Server::start(move |request| {
            let log = log.clone();
            async move { Ok(answer(request, &log).await.map(wire::whole)) }
        });
        let home = TempDir::new().unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let origin = terminate_tls(&server.origin, &identity);
        fs::write(home.path().join("ca.pem"), identity.cert.pem()).unwrap();
        Self { home, origin, token_requests, _server: server }
    }

    fn file(&self, name: &str, content: &str) -> String {
        let path = self.home.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Every address that any login could use is the mock's.
    fn sign_in(&self, login: &str, variables: &[(&str, &str)]) -> String {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["login::child", "--exact", "--ignored", "--nocapture"])
            .env_clear()
            .env("PATH", self.home.path())
            .env("SSL_CERT_FILE", self.home.path().join("ca.pem"))
            .env("AZURE_AUTHORITY_HOST", &self.origin)
            .env("IDENTITY_ENDPOINT", format!("{}/identity/token", self.origin))
            .env("IDENTITY_HEADER", "the-header")
            .env("TEST_ENDPOINT", format!("{}/account", self.origin))
            .env("TEST_LOGIN", login)
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        String::from_utf8(output.stderr).unwrap()
    }

    #[track_caller]
    fn assert_one_token_request(&self, parts: &[&str]) {
        let requests = self.token_requests.lock();
        assert!(requests.len() == 1 && parts.iter().all(|part| requests[0].contains(part)), "{requests:?}");
    }
}

async fn answer(
    request: hyper::Request<hyper::body::Incoming>,
    log: &Mutex<Vec<String>>,
) -> hyper::Response<bytes::Bytes> {
    let (request, body) = request.into_parts();
    if !request.uri.path().ends_with("/token") {
        return match request.headers.get("authorization") {
            Some(value) if *value == format!("Bearer {TOKEN}") => wire::listing("", ""),
            _ => wire::refusal(403, "AuthorizationPermissionMismatch"),
        };
    }
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    log.lock().push(format!("{} {:?} {body}", request.uri, request.headers.get("x-identity-header")));
    if body.contains("wrong-secret") {
        let refusal = r#"{"error_codes": [7000215], "error_description": "AADSTS7000215: Invalid client secret."}"#;
        return wire::reply(401, &[], refusal);
    }
    let token = serde_json::json!({
        "access_token": TOKEN, "token_type": "Bearer", "resource": "https://storage.azure.com",
        "expires_in": 3600, "ext_expires_in": 3600, "expires_on": EXPIRES_ON.to_string(),
    });
    wire::reply(200, &[], token.to_string())
}

const APPLICATION: [(&str, &str); 2] = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "client")];

fn application_with<'a>(name: &'a str, value: &'a str) -> [(&'a str, &'a str); 3] {
    [APPLICATION[0], APPLICATION[1], (name, value)]
}

fn az_that_gives(token: &str) -> String {
    let json = serde_json::json!({ "accessToken": token, "expires_on": EXPIRES_ON, "tokenType": "Bearer" });
    format!("#!/bin/sh\necho \"$@\" >> \"$0.log\"\necho '{json}'\n")
}

#[test]
fn the_azure_cli_is_asked_once() {
    let cloud = Cloud::start();
    let az = cloud.file("az", &az_that_gives(TOKEN));
    assert_eq!(cloud.sign_in("azure-cli", &[]), "signed in");
    let calls = fs::read_to_string(format!("{az}.log")).unwrap();
    assert_eq!(calls, "account get-access-token -o json --scope https://storage.azure.com/.default\n");
}

#[test]
fn a_service_principal_signs_in() {
    let cloud = Cloud::start();
    assert_eq!(cloud.sign_in("service-principal", &application_with("AZURE_CLIENT_SECRET", "right")), "signed in");
    cloud.assert_one_token_request(&["/tenant/oauth2/v2.0/token", "client_id=client", "client_secret=right"]);
}

#[test]
fn a_workload_identity_signs_in() {
    let cloud = Cloud::start();
    let file = cloud.file("federated", "the-assertion");
    assert_eq!(cloud.sign_in("workload-identity", &application_with("AZURE_FEDERATED_TOKEN_FILE", &file)), "signed in");
    cloud.assert_one_token_request(&["/tenant/oauth2/v2.0/token", "client_assertion=the-assertion"]);
}

#[test]
fn a_managed_identity_signs_in() {
    let cloud = Cloud::start();
    assert_eq!(cloud.sign_in("managed-identity", &APPLICATION), "signed in");
    cloud.assert_one_token_request(&["/identity/token", "client_id=client", "the-header"]);
}

#[test]
fn a_login_that_fails_says_why_and_tries_no_other() {
    let cloud = Cloud::start();
    let complete = application_with("AZURE_CLIENT_SECRET", "right");
    let message = cloud.sign_in("azure-cli", &complete);
    assert!(message.starts_with("Denied") && message.contains("az not found on PATH"), "{message}");
    let message = cloud.sign_in("workload-identity", &complete);
    assert!(message.contains("needs AZURE_FEDERATED_TOKEN_FILE"), "{message}");
    assert!(cloud.token_requests.lock().is_empty());

    let message = cloud.sign_in("service-principal", &application_with("AZURE_CLIENT_SECRET", "wrong-secret"));
    assert!(message.starts_with("Denied") && message.contains("Invalid client secret"), "{message}");
    assert!(!message.contains("wrong-secret"), "{message}");
    cloud.assert_one_token_request(&[]);

    cloud.file("az", &az_that_gives("a-strangers-token"));
    let message = cloud.sign_in("azure-cli", &[]);
    assert!(message.contains("Storage Blob Data Contributor") && !message.contains("strangers"), "{message}");
}

#[test]
fn an_untrusted_certificate_is_refused() {
    let cloud = Cloud::start();
    let other = Cloud::start();
    cloud.file("az", &az_that_gives(TOKEN));
    let message = cloud.sign_in("azure-cli", &[("SSL_CERT_FILE", other.home.path().join("ca.pem").to_str().unwrap())]);
    assert!(message.contains("cannot reach") && message.contains("certificate"), "{message}");
}
