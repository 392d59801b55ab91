//! Reading through a mount, beside `restic mount`. Each task gets a new mount, so that it finds nothing cached.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::corpus::Corpus;
use crate::measure::{Measured, Scratch, median, print_table, row, succeed, warm};
use crate::tools::{Contender, Task, Tool};

const RANDOM_READS: usize = 100;
const READ_SIZE: usize = 4096;
const MOUNT_TIMEOUT: Duration = Duration::from_mins(1);

/// It is given the mounted snapshot, and the folder that was archived.
type Work = fn(&Path, &Path) -> Result<()>;

pub fn run(work: &Path, corpus: &Corpus, rounds: usize, tools: &[Tool]) -> Result<()> {
    compare(work, corpus, rounds, tools, &[("`find`", find), ("`tar` of all of it", tar)])
}

/// The corpus has one file, `disk.img`.
pub fn random_reads(work: &Path, corpus: &Corpus, rounds: usize, tools: &[Tool]) -> Result<()> {
    compare(work, corpus, rounds, tools, &[("100 random reads of 4 KiB", read_at_random)])
}

fn compare(work: &Path, corpus: &Corpus, rounds: usize, tools: &[Tool], tasks: &[(&str, Work)]) -> Result<()> {
    let scratch = Scratch::new(work)?;
    let tools: Vec<Tool> = tools.iter().copied().filter(|tool| matches!(tool, Tool::AriusRun | Tool::Restic)).collect();
    let mut contenders = Vec::new();
    for &tool in &tools {
        let contender = Contender::prepare(tool, scratch.path(), &corpus.path)?;
        succeed(&mut contender.archive(Task::First)?)?;
        contenders.push(contender);
    }
    let mut rows = vec![row("Task", tools.iter().map(Tool::to_string).chain(["Ratio".to_owned()]))];
    for (name, task) in tasks {
        let mut medians = Vec::new();
        for contender in &contenders {
            let measured = (0..rounds.max(1)).map(|_| time(contender, *task, &corpus.path));
            medians.push(median(measured.collect::<Result<_>>()?));
        }
        let ratio = medians.get(1).map(|peer| format!("{:.1}x", peer.seconds / medians[0].seconds));
        rows.push(row(name, medians.iter().map(Measured::to_string).chain([ratio.unwrap_or_default()])));
    }
    print_table(&format!("Mounted: {}", corpus.name), &rows);
    Ok(())
}

/// The time starts once the mount is there. The memory is that of the program that mounts.
fn time(contender: &Contender, task: Work, original: &Path) -> Result<Measured> {
    warm(&contender.repository())?;
    let mounted = Mounted::new(contender)?;
    let start = Instant::now();
    task(&mounted.snapshot, original)?;
    let seconds = start.elapsed().as_secs_f64();
    Ok(Measured { seconds, cpu_seconds: 0.0, peak_mib: mounted.peak_mib()? })
}

fn find(snapshot: &Path, _original: &Path) -> Result<()> {
    succeed(Command::new("find").arg(".").current_dir(snapshot))
}

/// GNU tar reads no content if it writes straight to `/dev/null`.
fn tar(snapshot: &Path, _original: &Path) -> Result<()> {
    succeed(Command::new("bash").args(["-o", "pipefail", "-c", "tar -cf - . | cat > /dev/null"]).current_dir(snapshot))
}

fn read_at_random(snapshot: &Path, original: &Path) -> Result<()> {
    let mounted = File::open(snapshot.join("disk.img"))?;
    let original = File::open(original.join("disk.img"))?;
    let size = original.metadata()?.len();
    let mut random = fastrand::Rng::with_seed(4);
    let mut found = [0; READ_SIZE];
    let mut expected = [0; READ_SIZE];
    for _ in 0..RANDOM_READS {
        let offset = random.u64(..size - READ_SIZE as u64);
        mounted.read_exact_at(&mut found, offset)?;
        original.read_exact_at(&mut expected, offset)?;
        ensure!(found == expected, "wrong bytes at {offset}");
    }
    Ok(())
}

struct Mounted {
    child: Child,
    snapshot: PathBuf,
}

impl Mounted {
    fn new(contender: &Contender) -> Result<Self> {
        let point = contender.home.join("mounted");
        fs::create_dir_all(&point)?;
        let (mut command, latest) = contender.mount(&point);
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let mounted = Self { child, snapshot: point.join(latest) };
        let start = Instant::now();
        while !mounted.snapshot.exists() {
            ensure!(start.elapsed() < MOUNT_TIMEOUT, "{command:?} mounted nothing");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(mounted)
    }

    fn peak_mib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the mount has ended")?;
        let kib: u64 = peak.trim_end_matches("kB").trim().parse()?;
        Ok(kib.div_ceil(1024))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), Signal::INT);
        let _ = self.child.wait();
    }
}
