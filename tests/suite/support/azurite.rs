//! Azurite on loopback, installed from npm on first use.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

const VERSION: &str = "3.35.0";

/// The emulator's account, which Microsoft publishes.
pub const ACCOUNT: &str = "devstoreaccount1";
pub const KEY: &str = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// Makes Node exit when its standard input closes, which happens however the test binary ends.
const EXIT_WITH_PARENT: &str = "data:text/javascript,process.stdin.on('close',()=>process.exit()).resume()";

pub struct Azurite {
    /// The account's URL.
    pub endpoint: String,
    process: Child,
}

impl Azurite {
    /// Starts a new Azurite, with nothing stored.
    pub fn start() -> Result<Self, String> {
        install()
            .and_then(|folder| launch(&folder))
            .map_err(|cause| format!("this needs Azurite {VERSION}, and so Node.js 20 or newer with npm: {cause}"))
    }
}

impl Drop for Azurite {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The account's URL on the one Azurite that all tests share.
pub fn endpoint() -> &'static str {
    static AZURITE: LazyLock<Result<Azurite, String>> = LazyLock::new(Azurite::start);
    &AZURITE.as_ref().unwrap_or_else(|cause| panic!("{cause}")).endpoint
}

fn install() -> Result<PathBuf, String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("azurite-{VERSION}"));
    let failed = |error: io::Error| format!("installing into {}: {error}", folder.display());
    fs::create_dir_all(&folder).map_err(failed)?;
    let lock = File::create(folder.join("lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;
    let installed = folder.join("installed");
    if !installed.exists() {
        let npm = Command::new("npm")
            .args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"])
            .arg(&folder)
            .arg(format!("azurite@{VERSION}"))
            .output()
            .map_err(|error| format!("cannot run npm: {error}"))?;
        if !npm.status.success() {
            return Err(format!("npm install failed: {}", String::from_utf8_lossy(&npm.stderr)));
        }
        fs::write(installed, "").map_err(failed)?;
    }
    Ok(folder)
}

fn launch(folder: &Path) -> Result<Azurite, String> {
    let mut process = Command::new("node")
        .args(["--import", EXIT_WITH_PARENT, "node_modules/azurite/dist/src/blob/main.js"])
        .args(["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--disableTelemetry", "--silent"])
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot run node: {error}"))?;
    let output = BufReader::new(process.stdout.take().expect("it is piped"));
    let (found, address) = mpsc::channel();
    std::thread::spawn(move || {
        for line in output.lines().map_while(Result::ok) {
            if let Some((_, address)) = line.split_once("listens on ") {
                let _ = found.send(address.trim().to_owned());
            }
        }
    });
    let address = address.recv_timeout(Duration::from_secs(120)).map_err(|_| "Azurite did not start")?;
    Ok(Azurite { endpoint: format!("{address}/{ACCOUNT}"), process })
}
