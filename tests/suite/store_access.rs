//! Keys, signatures and connection strings, and what is said when they or the address are wrong.

use std::sync::Arc;

use arius_run::monitor::Monitor;
use arius_run::store::{
    self, AzureLocation, Credential, ErrorKind, Location, Login, Metadata, Secret, Store, StoreOptions, WriteOptions,
};

use crate::store::{TO_HOT, body, kind, names, put};
use crate::store_faults::HASTY;
use crate::support::azurite::{ACCOUNT, KEY};
use crate::support::container::Container;
use crate::support::mock_azure::wire::{self, Server};
use crate::support::proxy::{Fault, Operation};

fn sas(text: impl Into<String>) -> Credential {
    Credential::Sas(Secret::new(text))
}

fn connection(text: impl Into<String>) -> Credential {
    Credential::ConnectionString(Secret::new(text))
}

fn signed_in(container: &Container, credential: Credential) -> Arc<dyn Store> {
    store::open(&container.options_with(credential), &Monitor::default()).unwrap()
}

/// Makes no request.
fn open(
    account: Option<&str>,
    container: &str,
    endpoint: Option<&str>,
    credential: Credential,
) -> store::Result<Arc<dyn Store>> {
    let account = account.map(str::to_owned);
    let endpoint = endpoint.map(|endpoint| endpoint.parse().unwrap());
    let location = Location::Azure(AzureLocation { account, container: container.to_owned(), endpoint, credential });
    let options = StoreOptions { location, upload_limit: Default::default(), download_limit: Default::default() };
    store::open(&options, &Monitor::default())
}

fn exercise(store: &dyn Store) {
    store.create().unwrap();
    store.try_lock().unwrap();
    put(store, "chunks/a", "body");
    store.copy("chunks/a", "chunks/b", TO_HOT, &Metadata::new()).unwrap();
    assert_eq!(body(store, "chunks/b"), b"body");
    for name in &names(store, "chunks/") {
        store.delete(name).unwrap();
    }
    store.confirm_lock().unwrap();
    store.unlock();
}

#[test]
fn a_container_sas_works_in_every_form_that_the_portal_gives() {
    let container = Container::on_azurite().created();
    let token = container.sas("racwdl");
    for text in [token.clone(), format!("?{token}\n"), format!("{}/{}?{token}", container.endpoint, container.name)] {
        let store = signed_in(&container, sas(text));
        exercise(&*store);
        assert_eq!(store.location(), format!("{}/{}", container.endpoint, container.name));
    }
}

#[test]
fn a_sas_that_is_too_narrow_is_explained() {
    let container = Container::on_azurite();
    let error = signed_in(&container, sas(container.sas("racwdl"))).create().unwrap_err();
    assert!(error.message.contains("create it first"), "{error}");
    let container = container.created();
    let reader = signed_in(&container, sas(container.sas("rl")));
    assert!(names(&*reader, "").is_empty());
    let error = reader.put("a", "x".into(), &WriteOptions::default()).unwrap_err();
    assert!(error.kind == ErrorKind::Denied && error.message.contains("permissions"), "{error}");
}

#[test]
fn connection_strings_sign_in() {
    let container = Container::on_azurite().created();
    let Container { endpoint, name, .. } = &container;
    let texts = [
        format!("DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={endpoint};"),
        format!(" blobendpoint = {endpoint}/ ;\r\n sharedaccesssignature={}", container.sas("racwdl")),
    ];
    for text in texts {
        exercise(&*open(None, name, None, connection(text)).unwrap());
    }
    exercise(&*open(None, name, Some(endpoint), connection("UseDevelopmentStorage=true")).unwrap());
}

#[test]
fn addresses_follow_from_the_settings() {
    let china = format!("AccountName=nas;AccountKey={KEY};EndpointSuffix=core.chinacloudapi.cn");
    let cases = [
        (Some("Nas"), Credential::Key(Secret::new(KEY)), "https://nas.blob.core.windows.net/photos"),
        (None, connection(china), "https://nas.blob.core.chinacloudapi.cn/photos"),
        (None, connection("UseDevelopmentStorage=True"), "http://127.0.0.1:10000/devstoreaccount1/photos"),
    ];
    for (account, credential, expected) in cases {
        assert_eq!(open(account, "photos", None, credential).unwrap().location(), expected);
    }
}

#[test]
fn bad_settings_are_named_without_quoting_a_secret() {
    let key = || Credential::Key(Secret::new(KEY));
    let cases = [
        (open(Some("nas"), "photos", None, Credential::Key(Secret::new("hunter2!"))), "not Base64"),
        (open(Some("nas"), "photos", None, sas("hunter2")), "no `sig=`"),
        (open(None, "photos", None, connection("hunter2")), "Name=value"),
        (open(None, "photos", None, connection("AccountName=nas;Key=hunter2")), "no AccountKey"),
        (open(Some("other"), "photos", None, connection("AccountName=nas;AccountKey=hunter2=")), "not for the account"),
        (open(None, "photos", None, key()), "set `account`"),
        (open(Some("nas.example/"), "photos", None, key()), "letters and digits"),
        (open(Some("nas"), "My Photos", None, key()), "container name"),
        (open(Some("nas"), "photos", Some("http://127.0.0.1/?sig=hunter2"), key()), "belongs in `sas`"),
        (open(Some("nas"), "photos", Some("http://127.0.0.1/"), Credential::Login(Login::AzureCli)), "https"),
    ];
    for (outcome, expected) in cases {
        let message = outcome.err().unwrap().message;
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_wrong_key_is_refused_at_once() {
    let proxy = Container::on_azurite().created().proxy();
    let wrong = KEY.replace("Eby8", "AAAA");
    let store = signed_in(&proxy, Credential::Key(Secret::new(&wrong)));
    for error in [store.head("a").unwrap_err(), store.list_page("", None).unwrap_err()] {
        assert_eq!(error.kind, ErrorKind::Denied);
        assert!(error.message.contains("refused the account key") && !error.message.contains(&wrong), "{error}");
    }
    assert_eq!(proxy.requests().len(), 2);
    assert_eq!(kind(store.create()), ErrorKind::Denied);
}

#[test]
fn an_endpoint_that_never_answered_fails_soon_and_shows_no_signature() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // With the default timeouts, mistaking this for an outage would take ten minutes.
    for (address, timeouts) in [(closed.local_addr(), Default::default()), (mute.local_addr(), HASTY)] {
        let container = Container::in_memory().via(&format!("http://{}", address.unwrap()));
        let options = container.options_with(sas("sv=1&sig=hunter2"));
        let error = store::open_with(&options, &Monitor::default(), timeouts).unwrap().head("a").unwrap_err();
        assert!(error.message.starts_with(&format!("cannot reach {}", container.endpoint)), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn azures_refusals_are_put_into_words() {
    let proxy = Container::in_memory().created().proxy();
    let cases = [
        (Fault::Answer(409, "BlobImmutableDueToPolicy"), ErrorKind::Denied, "immutability policy"),
        (Fault::Answer(400, "BlobAccessTierNotSupportedForAccountType"), ErrorKind::Other, "set `tier`"),
        (Fault::Answer(404, "ContainerNotFound"), ErrorKind::NoContainer, "no such container"),
    ];
    for (fault, kind, expected) in cases {
        proxy.once(fault, Operation::Put);
        let options = WriteOptions { condition: store::Condition::Always, ..WriteOptions::default() };
        let error = proxy.store().put("a", "x".into(), &options).unwrap_err();
        assert!(error.kind == kind && error.message.contains(expected), "{error}");
    }
}

/// What `call` fails with, where every request gets one answer. `URL` in the body stands for the request's.
fn against(
    status: u16,
    headers: &'static [(&str, &str)],
    body: &'static str,
    call: fn(&dyn Store) -> store::Result<()>,
) -> store::Error {
    let server = Server::start(move |request| async move {
        Ok(wire::reply(status, headers, body.replace("URL", &request.uri().to_string())).map(wire::whole))
    });
    call(&*signed_in(&Container::in_memory().via(&server.origin), sas("sv=1&sig=hunter2"))).unwrap_err()
}

#[test]
fn a_wrong_clock_is_named() {
    let headers = &[("x-ms-error-code", "AuthenticationFailed"), ("date", "Sat, 01 Jan 2000 00:00:00 GMT")];
    let error = against(403, headers, "", |store| store.head("a").map(drop));
    assert!(error.message.contains("minutes ahead of Azure's; set the clock"), "{error}");
}

#[test]
fn an_answer_that_echoes_the_signature_is_not_shown() {
    for body in ["<Error><Message>bad URL</Message></Error>", "<html>URL</html>"] {
        let error = against(400, &[], body, |store| store.delete("a"));
        assert!(error.message.contains("400") && !error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn another_web_server_does_not_pass_for_an_empty_container() {
    assert_eq!(against(404, &[], "", |store| store.head("a").map(drop)).kind, ErrorKind::Other);
    assert_eq!(against(200, &[], "<html></html>", |store| store.list_page("", None).map(drop)).kind, ErrorKind::Other);
}
