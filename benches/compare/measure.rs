//! Timing one command, and printing tables.

use std::fmt;
use std::fs::Metadata;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub seconds: f64,
    /// User and system time, on all cores.
    pub cpu_seconds: f64,
    pub peak_mib: u64,
}

impl fmt::Display for Measured {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.2} s, {} MiB", self.seconds, self.peak_mib)
    }
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let output = command.stdout(Stdio::null()).output().with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// The time includes a `sync` after the command. GNU time starts it, so that our own memory is not counted as its.
pub fn measure(command: &Command) -> Result<Measured> {
    let usage = NamedTempFile::new()?;
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%M %U %S", "-o"]).arg(usage.path()).arg(command.get_program()).args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    rustix::fs::sync();
    let start = Instant::now();
    succeed(&mut timed)?;
    rustix::fs::sync();
    let seconds = start.elapsed().as_secs_f64();
    let usage: Vec<f64> =
        std::fs::read_to_string(usage)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    Ok(Measured { seconds, cpu_seconds: usage[1] + usage[2], peak_mib: (usage[0] / 1024.0).ceil() as u64 })
}

/// Brings a folder's files into the page cache.
pub fn warm(folder: &Path) -> Result<()> {
    succeed(Command::new("sh").args(["-c", "tar -cf - -C \"$0\" . | cat > /dev/null"]).arg(folder))
}

/// Drops the contents of a folder's files from the page cache.
pub fn evict(folder: &Path) -> Result<()> {
    rustix::fs::sync();
    for_each_file(folder, &mut |path, stat| {
        if stat.is_file() {
            rustix::fs::fadvise(std::fs::File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        Ok(())
    })
}

/// The round with the median time, and the highest peak of any.
pub fn median(mut rounds: Vec<Measured>) -> Measured {
    rounds.sort_by(|left, right| left.seconds.total_cmp(&right.seconds));
    Measured { peak_mib: rounds.iter().map(|round| round.peak_mib).max().unwrap_or(0), ..rounds[rounds.len() / 2] }
}

pub fn bytes_under(folder: &Path) -> Result<u64> {
    let mut total = 0;
    for_each_file(folder, &mut |_, stat| {
        total += stat.len();
        Ok(())
    })?;
    Ok(total)
}

fn for_each_file(folder: &Path, visit: &mut dyn FnMut(&Path, &Metadata) -> Result<()>) -> Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let stat = entry.metadata()?;
        if stat.is_dir() {
            for_each_file(&entry.path(), visit)?;
        } else {
            visit(&entry.path(), &stat)?;
        }
    }
    Ok(())
}

/// A folder for one round. ext4 is slow to make files just after many were deleted, so dropping it waits that out.
pub struct Scratch(Option<TempDir>);

impl Scratch {
    pub fn new(work: &Path) -> Result<Self> {
        Ok(Self(Some(tempfile::tempdir_in(work)?)))
    }

    pub fn path(&self) -> &Path {
        self.0.as_ref().expect("it is there until the drop").path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0 = None;
        rustix::fs::sync();
        std::thread::sleep(Duration::from_secs(7));
    }
}

/// Prints a Markdown table. The first row is the heading.
pub fn print_table(title: &str, rows: &[Vec<String>]) {
    println!("\n{title}\n");
    for (at, row) in rows.iter().enumerate() {
        println!("| {} |", row.join(" | "));
        if at == 0 {
            println!("|{}", "---|".repeat(row.len()));
        }
    }
}

pub fn row(first: impl ToString, rest: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    [first.to_string()].into_iter().chain(rest.into_iter().map(|cell| cell.to_string())).collect()
}
