//! moto and SeaweedFS on loopback. Each ends with the process that started it.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use arius_run::monitor::Monitor;
use arius_run::store::{self, Location, S3Location, Secret, StoreOptions, WriteOptions};

pub const ACCESS_KEY: &str = "dummy-access-key";
pub const SECRET_KEY: &str = "dummy-secret-key";
/// SeaweedFS lets this one read and list, with the same secret.
pub const READ_ONLY_KEY: &str = "dummy-read-only-key";

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Runs a server in a folder of its own until standard input closes, which happens however the parent ends.
const UNTIL_INPUT_CLOSES: &str = r#""$@" </dev/null & read -r _; kill -9 $!; wait; rm -rf "$PWD""#;

pub struct S3Server {
    /// Such as `http://127.0.0.1:40000`.
    pub origin: String,
    process: Child,
}

/// The one moto that all tests share. It has the archive classes, and checks no signature.
pub fn moto() -> &'static str {
    static MOTO: LazyLock<S3Server> = LazyLock::new(S3Server::moto);
    &MOTO.origin
}

/// The one SeaweedFS that all tests share. It checks signatures, checksums and conditions.
pub fn seaweedfs() -> &'static str {
    static SEAWEEDFS: LazyLock<S3Server> = LazyLock::new(S3Server::seaweedfs);
    &SEAWEEDFS.origin
}

pub fn location(origin: &str, bucket: &str, prefix: &str) -> S3Location {
    S3Location {
        bucket: bucket.to_owned(),
        prefix: prefix.to_owned(),
        region: "us-east-1".to_owned(),
        endpoint: Some(origin.parse().unwrap()),
        access_key: Secret::new(ACCESS_KEY),
        secret_key: Secret::new(SECRET_KEY),
        session_token: None,
    }
}

pub fn options(location: S3Location) -> StoreOptions {
    StoreOptions {
        location: Location::S3(location),
        upload_limit: Default::default(),
        download_limit: Default::default(),
    }
}

impl S3Server {
    fn moto() -> Self {
        let [port] = free_ports();
        Self::start(&format!("moto_server -H 127.0.0.1 -p {port}"), port, "")
    }

    pub fn seaweedfs() -> Self {
        let ports: [u16; 8] = free_ports();
        let mut command = "weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
            -master.volumeSizeLimitMB=1024 -volume.max=1000 -volume.minFreeSpace=0 -filer.localSocket=filer.sock \
            -s3 -s3.ip.bind=127.0.0.1 -s3.port.iceberg=0 -s3.localSocket=s3.sock -s3.config=config.json"
            .to_owned();
        for (part, ports) in ["s3", "master", "volume", "filer"].into_iter().zip(ports.chunks(2)) {
            command += &format!(" -{part}.port={} -{part}.port.grpc={}", ports[0], ports[1]);
        }
        let identity = |key: &str, actions: &[&str]| serde_json::json!({ "name": key, "credentials": [{ "accessKey": key, "secretKey": SECRET_KEY }], "actions": actions });
        let identities =
            [identity(ACCESS_KEY, &["Admin", "Read", "List", "Write"]), identity(READ_ONLY_KEY, &["Read", "List"])];
        Self::start(&command, ports[0], &serde_json::json!({ "identities": identities }).to_string())
    }

    fn start(command: &str, port: u16, config: &str) -> Self {
        let words: Vec<_> = command.split_whitespace().collect();
        let is_installed =
            std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|folder| folder.join(words[0]).exists());
        assert!(is_installed, "this needs {} on the PATH; .ci/run installs it", words[0]);
        let folder = tempfile::tempdir().unwrap().keep();
        fs::write(folder.join("config.json"), config).unwrap();
        let process = Command::new("sh")
            .args(["-c", UNTIL_INPUT_CLOSES, "sh"])
            .args(&words)
            .current_dir(folder)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { origin: format!("http://127.0.0.1:{port}"), process };
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() || server.store_a_blob().is_err() {
            assert!(started.elapsed() < START_TIMEOUT, "{} did not start", words[0]);
            sleep(Duration::from_millis(200));
        }
        server
    }

    /// SeaweedFS listens before it can store.
    fn store_a_blob(&self) -> store::Result<()> {
        let store = store::open(&options(location(&self.origin, "ready", "")), &Monitor::default())?;
        store.create()?;
        store.put("ready", "ready".into(), &WriteOptions::default())?;
        Ok(())
    }
}

impl Drop for S3Server {
    /// Waiting closes the shell's standard input.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.each_ref().map(|listener| listener.local_addr().unwrap().port())
}
