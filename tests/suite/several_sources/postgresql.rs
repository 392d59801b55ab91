//! A real database, dumped by a job, restored, loaded into another database and compared.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::{restore, with_sources};
use crate::support::background::Background;
use crate::support::files::is_root;
use crate::support::sandbox::RunOutput;

const NOBODY: u32 = 65534;
const FILL: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, note text, scan bytea);
    INSERT INTO orders SELECT n, E'Zoë\\t\\n' || md5(n::text), sha256(n::text::bytea) FROM generate_series(1, 50000) n;";
const SUMMARY: &str = "SELECT count(*), md5(string_agg(orders::text, '' ORDER BY id)) FROM orders";

/// A server of the test's own. It listens on nothing but a socket in its private folder.
struct Server {
    process: Option<Background>,
    folder: TempDir,
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("Debian's postgresql package is installed");
    let programs = versions.map(|version| version.unwrap().path().join("bin"));
    programs.filter(|bin| bin.join("initdb").exists()).max().expect("a server is installed").join(name)
}

/// PostgreSQL refuses to run as root.
fn server_command(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(program(name));
    command.env_clear().current_dir(folder).args(["-D", "data"]);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

impl Server {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        if is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let settings = ["--username=tester", "--auth=trust", "--encoding=UTF8", "--no-sync"];
        RunOutput::of(server_command("initdb", folder.path()).args(settings)).ok();
        let mut postgres = server_command("postgres", folder.path());
        let process = Background::start(postgres.args(["-c", "listen_addresses=", "-F", "-k"]).arg(folder.path()));
        process.until_it_says("ready to accept connections");
        Self { process: Some(process), folder }
    }

    fn psql(&self, database: &str) -> Command {
        let mut command = Command::new(program("psql"));
        command.env_clear().args(["-X", "-At", "-v", "ON_ERROR_STOP=1", "-U", "tester", "-d", database, "-h"]);
        command.arg(self.folder.path());
        command
    }

    #[track_caller]
    fn query(&self, database: &str, sql: &str) -> String {
        RunOutput::of(self.psql(database).args(["-c", sql])).ok().stdout
    }

    /// Loads a dump into a new database, and sums that up.
    #[track_caller]
    fn summary_of_dump(&self, dump: &Path, database: &str) -> String {
        self.query("postgres", &format!("CREATE DATABASE {database}"));
        RunOutput::of(self.psql(database).arg("-f").arg(dump)).ok();
        self.query(database, SUMMARY)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            process.end_with(Signal::INT);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_comes_back_from_its_dump() {
    let server = Server::start();
    server.query("postgres", "CREATE DATABASE app");
    server.query("app", FILL);
    let pg_dump = program("pg_dump");
    let socket_folder = server.folder.path();
    let command = format!("[{pg_dump:?}, '-h', {socket_folder:?}, '-U', 'tester', 'app']");
    let sandbox = with_sources(&format!("{{ photos = 'source/p', 'db.sql' = {{ command = {command} }} }}"), "");
    let dump = sandbox.path("back/db.sql");

    let first_bytes = sandbox.archive()["report"]["new_bytes"].as_u64().unwrap();
    restore(&sandbox, 0);
    assert_eq!(server.summary_of_dump(&dump, "first"), server.query("app", SUMMARY));

    server.query("app", "UPDATE orders SET note = 'paid' WHERE id = 25000; INSERT INTO orders VALUES (50001)");
    let second_bytes = sandbox.archive()["report"]["new_bytes"].as_u64().unwrap();
    assert!(second_bytes < first_bytes / 4, "{second_bytes} of {first_bytes} bytes were stored again");
    let summary = server.query("app", SUMMARY);
    assert!(summary.starts_with("50001|"));

    server.query("postgres", "DROP DATABASE app");
    sandbox.run("plan.toml").exits(1).says("database \"app\" does not exist").says("carried over");
    sandbox.lose_state();
    restore(&sandbox, 3);
    assert_eq!(server.summary_of_dump(&dump, "second"), summary);
}
