//! The pages of `serve`: a long folder, a search of a million paths, and both during an archive.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::corpus::Corpus;
use crate::measure::{Scratch, print_table, row, succeed};
use crate::tools::Ours;

const FILES_IN_A_FOLDER: usize = 100_000;
const FILES_SEARCHED: usize = 1_000_000;
const ROUNDS: usize = 5;
/// Each row of a list starts its name so.
const A_ROW: &str = "class=\"name\"";
const THE_END: &str = "</html>";

/// A request, timed until its response has `marker`.
struct Task {
    title: &'static str,
    link: String,
    marker: &'static str,
}

struct Server {
    process: Child,
    address: String,
    cookie: String,
}

pub fn run(work: &Path) -> Result<()> {
    let long_folder = Corpus::small_files(work, FILES_IN_A_FOLDER, FILES_IN_A_FOLDER)?;
    let folder_link = "/files?path=000/000";
    let last_page = FILES_IN_A_FOLDER.div_ceil(200);
    time(
        work,
        &long_folder,
        &[
            Task { title: "The overview", link: "/".into(), marker: THE_END },
            Task { title: "The folder's first page", link: folder_link.into(), marker: A_ROW },
            Task { title: "Its last page", link: format!("{folder_link}&page={last_page}"), marker: A_ROW },
        ],
    )?;

    let many = Corpus::small_files(work, FILES_SEARCHED, 100)?;
    let search = |query: &str| format!("/search?job=j&q={query}");
    time(
        work,
        &many,
        &[
            Task { title: "A folder", link: folder_link.into(), marker: A_ROW },
            Task { title: "A search's first result", link: search("77"), marker: A_ROW },
            Task { title: "A search that finds nothing, to its end", link: search("absent"), marker: THE_END },
        ],
    )
}

fn time(work: &Path, corpus: &Corpus, tasks: &[Task]) -> Result<()> {
    let scratch = Scratch::new(work)?;
    let ours = Ours::in_folder(scratch.path(), &corpus.path)?;
    succeed(&mut ours.command("plan.toml"))?;
    let server = Server::start(&ours)?;
    // The first request derives the key.
    server.request("GET", "/files", THE_END)?;

    let mut rows = vec![row("Request", ["Idle", "During an archive"])];
    for task in tasks {
        let idle = median(|| Ok(server.request("GET", &task.link, task.marker)?.took))?;
        let busy = median(|| {
            server.start_archive()?;
            Ok(server.request("GET", &task.link, task.marker)?.took)
        })?;
        server.request("POST", "/job/stop?job=j", "location")?;
        while !server.request("GET", "/", THE_END)?.text.contains("Run now") {
            std::thread::sleep(Duration::from_millis(50));
        }
        rows.push(row(task.title, [idle, busy].map(|time| format!("{} ms", time.as_millis()))));
    }
    print_table(&format!("The pages, on {}", corpus.name), &rows);
    Ok(())
}

fn median(round: impl Fn() -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[ROUNDS / 2])
}

struct Response {
    took: Duration,
    /// As far as it was read.
    text: String,
}

impl Server {
    fn start(ours: &Ours) -> Result<Self> {
        let mut command = ours.command("serve plan.toml --listen 127.0.0.1:0 --json");
        let process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut server = Self { process, address: String::new(), cookie: String::new() };
        let mut line = String::new();
        BufReader::new(server.process.stdout.take().context("no output")?).read_line(&mut line)?;
        let started: serde_json::Value = serde_json::from_str(&line)?;
        let link: url::Url = started["url"].as_str().context("no link")?.parse()?;
        server.address = link.authority().to_owned();
        let welcome = server.request("GET", &link[url::Position::BeforePath..], "; Path")?.text;
        let cookie = welcome.split("set-cookie: ").nth(1).and_then(|rest| rest.split(';').next());
        server.cookie = cookie.context("no cookie")?.to_owned();
        Ok(server)
    }

    /// Returns once a run is under way, which reads every file again. Another waits to follow it.
    fn start_archive(&self) -> Result<()> {
        loop {
            self.request("POST", "/job/run?job=j", "location")?;
            if !self.request("GET", "/", THE_END)?.text.contains("Waiting for its turn") {
                return Ok(());
            }
        }
    }

    fn request(&self, method: &str, link: &str, marker: &str) -> Result<Response> {
        let Self { address, cookie, .. } = self;
        let start = Instant::now();
        let mut connection = TcpStream::connect(address)?;
        let head = format!(
            "{method} {link} HTTP/1.0\r\nHost: {address}\r\nOrigin: http://{address}\r\nCookie: {cookie}\r\n\r\n"
        );
        connection.write_all(head.as_bytes())?;
        let mut text = String::new();
        let mut buffer = vec![0; 1 << 16];
        while !text.contains(marker) {
            match connection.read(&mut buffer)? {
                0 => bail!("{link} lacks {marker}: {text}"),
                length => text += &String::from_utf8_lossy(&buffer[..length]),
            }
        }
        Ok(Response { took: start.elapsed(), text })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
