//! Side by side in a local folder.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use strum::IntoEnumIterator;

use crate::corpus::Corpus;
use crate::measure::{Measured, Scratch, bytes_under, evict, measure, median, print_table, row, succeed, warm};
use crate::tools::{Contender, Task, Tool};

const COLD: &str = "First archive, source not cached";
const MIB: f64 = (1 << 20) as f64;

/// Times by task and program. The first program is arius-run.
struct Timings<'a> {
    tools: &'a [Tool],
    /// In the order in which the tasks were first timed, each with the rounds of every program.
    tasks: Vec<(String, Vec<Vec<Measured>>)>,
    stored_bytes: Vec<u64>,
}

impl<'a> Timings<'a> {
    fn new(tools: &'a [Tool]) -> Self {
        Self { tools, tasks: Vec::new(), stored_bytes: vec![0; tools.len()] }
    }

    fn time(&mut self, task: impl ToString, tool: usize, command: &Command) -> Result<()> {
        let task = task.to_string();
        let measured = measure(command)?;
        eprintln!("{}: {task}: {measured}, {:.2} s of CPU", self.tools[tool], measured.cpu_seconds);
        let position = self.tasks.iter().position(|(name, _)| *name == task).unwrap_or(self.tasks.len());
        if position == self.tasks.len() {
            self.tasks.push((task, vec![Vec::new(); self.tools.len()]));
        }
        self.tasks[position].1[tool].push(measured);
        Ok(())
    }

    fn print(self, title: &str) {
        let names = self.tools.iter().map(ToString::to_string);
        let mut rows = vec![row("Task", names.chain(["Ratio to the fastest peer".into()]))];
        for (task, by_tool) in self.tasks {
            let medians: Vec<Option<Measured>> =
                by_tool.into_iter().map(|rounds| if rounds.is_empty() { None } else { Some(median(rounds)) }).collect();
            let peers = self.tools.iter().zip(&medians).filter(|(tool, _)| tool.is_peer());
            let fastest_peer = peers.filter_map(|(_, peer)| peer.map(|peer| peer.seconds)).min_by(f64::total_cmp);
            let ratio = fastest_peer.zip(medians[0]).map(|(peer, ours)| format!("{:.1}x", peer / ours.seconds));
            let cells = medians.iter().map(|median| median.map(|median| median.to_string())).chain([ratio]);
            rows.push(row(task, cells.map(Option::unwrap_or_default)));
        }
        let sizes = self.stored_bytes.iter().map(|bytes| format!("{} MB", bytes / 1_000_000));
        rows.push(row("Repository size", sizes.chain([String::new()])));
        print_table(title, &rows);
    }
}

pub fn run(work: &Path, corpus: &Corpus, rounds: usize, tools: &[Tool]) -> Result<()> {
    let mut timings = Timings::new(tools);
    for round in 0..rounds.max(1) {
        let scratch = Scratch::new(work)?;
        // Each round starts with another program, so that none always has the same place.
        for tool in (0..tools.len()).map(|turn| (turn + round) % tools.len()) {
            // The bare program does not read ahead, so it is no limit for a cold source.
            if tools[tool] != Tool::Bare {
                let cold = Contender::prepare(tools[tool], &scratch.path().join("cold"), &corpus.path)?;
                evict(&corpus.path)?;
                timings.time(COLD, tool, &cold.archive(Task::First)?)?;
            }

            let contender = Contender::prepare(tools[tool], scratch.path(), &corpus.path)?;
            for task in Task::iter() {
                let Some(command) = contender.command(task) else { continue };
                match task {
                    Task::First | Task::Reread => warm(&corpus.path)?,
                    Task::Check | Task::Restore => warm(&contender.repository())?,
                    Task::Again => {}
                }
                timings.time(task, tool, &command)?;
                if task == Task::First {
                    timings.stored_bytes[tool] = bytes_under(&contender.repository())?;
                }
            }
            corpus.assert_restored_at(&contender.restored())?;
            evict(&contender.home)?;
        }
    }
    timings.print(&format!("{}, {} MB", corpus.name, bytes_under(&corpus.path)? / 1_000_000));
    Ok(())
}

/// One round with one file of 20 GB, which is then changed in 200 places of 1 MB. It is never in the page cache.
pub fn huge(work: &Path, tools: &[Tool]) -> Result<()> {
    const PLACE: u64 = 1_000_000;
    let corpus = Corpus::one_huge_file(work)?;
    let file = File::options().write(true).open(corpus.path.join("disk.img"))?;
    let size = file.metadata()?.len();
    let mut timings = Timings::new(tools);
    for (tool, program) in tools.iter().enumerate() {
        let scratch = Scratch::new(work)?;
        let contender = Contender::prepare(*program, scratch.path(), &corpus.path)?;
        evict(&corpus.path)?;
        timings.time(Task::First, tool, &contender.archive(Task::First)?)?;

        // Every program gets the same places, with new bytes.
        let mut places = fastrand::Rng::with_seed(3);
        let mut bytes = vec![0; PLACE as usize];
        for _ in 0..size / 100 / PLACE {
            fastrand::fill(&mut bytes);
            file.write_all_at(&bytes, places.u64(..size - PLACE))?;
        }
        evict(&corpus.path)?;
        timings.time("After a change of 1%", tool, &contender.archive(Task::Again)?)?;
        timings.stored_bytes[tool] = bytes_under(&contender.repository())?;
    }
    timings.print("One file of 20 GB");
    Ok(())
}

/// The file is deleted before each restore, so that 40 GB of disk are enough.
pub fn huge_restore(work: &Path, tools: &[Tool]) -> Result<()> {
    let checksum_in = |folder: &Path| -> Result<Vec<u8>> {
        let output = Command::new("cksum").stdin(File::open(folder.join("disk.img"))?).output()?;
        ensure!(output.status.success(), "cksum failed");
        Ok(output.stdout)
    };
    let mut timings = Timings::new(tools);
    for (position, &tool) in tools.iter().enumerate() {
        let corpus = Corpus::one_huge_file(work)?;
        let scratch = Scratch::new(work)?;
        let contender = Contender::prepare(tool, scratch.path(), &corpus.path)?;
        let Some(restore) = contender.command(Task::Restore) else { continue };
        // Borg restores the archive that has the name which this task gives.
        let archive = if tool == Tool::Borg { Task::Reread } else { Task::First };
        succeed(&mut contender.archive(archive)?)?;
        timings.stored_bytes[position] = bytes_under(&contender.repository())?;
        let checksum = checksum_in(&corpus.path)?;
        std::fs::remove_dir_all(&corpus.path)?;

        evict(&contender.repository())?;
        timings.time(Task::Restore, position, &restore)?;
        ensure!(checksum_in(&contender.restored())? == checksum, "{tool} restored other bytes");
    }
    timings.print("Restoring one file of 20 GB, not cached");
    Ok(())
}

/// What each day adds to a repository. `changer FOLDER DAY` makes the files on day 0, and changes them on the others.
pub fn changing(work: &Path, changer: &Path, tools: &[Tool]) -> Result<()> {
    const DAYS: usize = 30;
    let scratch = Scratch::new(work)?;
    let source = scratch.path().join("source");
    std::fs::create_dir(&source)?;
    let prepare = |tool: &Tool| Contender::prepare(*tool, scratch.path(), &source);
    let contenders: Vec<Contender> = tools.iter().map(prepare).collect::<Result<_>>()?;
    let mut rows = vec![row("Day", tools)];
    let mut sizes = vec![0; tools.len()];
    for day in 0..=DAYS {
        succeed(Command::new(changer).arg(&source).arg(day.to_string()))?;
        let mut added = Vec::new();
        for (contender, size) in contenders.iter().zip(&mut sizes) {
            succeed(&mut contender.archive(Task::Again)?)?;
            let before = std::mem::replace(size, bytes_under(&contender.repository())?);
            added.push(format!("{:.2}", (*size as f64 - before as f64) / MIB));
        }
        rows.push(row(day, added));
    }
    print_table("MiB added to the repository", &rows);
    let ours = &contenders[0];
    if let Some(mut restore) = ours.command(Task::Restore) {
        let report: serde_json::Value = serde_json::from_slice(&restore.arg("--json").output()?.stdout)?;
        println!("\nRestoring the last day: {report}");
    }
    Corpus { name: "changing".into(), path: source.clone() }.assert_restored_at(&ours.restored())
}
