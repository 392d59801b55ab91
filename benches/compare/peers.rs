//! Side by side in a local folder.

use std::path::Path;

use anyhow::Result;
use strum::IntoEnumIterator;

use crate::corpus::Corpus;
use crate::measure::{Scratch, bytes_under, measure, median, print_table, row, warm};
use crate::tools::{Contender, Task, Tool};

pub fn run(work: &Path, corpus: &Corpus, rounds: usize, alone: bool) -> Result<()> {
    let tools: Vec<_> = Tool::iter().take(if alone { 1 } else { usize::MAX }).collect();
    let mut timings = vec![vec![Vec::new(); tools.len()]; Task::iter().len()];
    let mut sizes = vec![0; tools.len()];
    for round in 0..rounds.max(1) {
        let scratch = Scratch::new(work)?;
        // Each round starts with another program, so that none always has the same place.
        for at in (0..tools.len()).map(|turn| (turn + round) % tools.len()) {
            let contender = Contender::prepare(tools[at], scratch.path(), &corpus.path)?;
            for (task, timings) in Task::iter().zip(&mut timings) {
                match task {
                    Task::First | Task::Reread => warm(&corpus.path)?,
                    Task::Check | Task::Restore => warm(&contender.home.join("repository"))?,
                    Task::Unchanged => {}
                }
                let measured = measure(&contender.command(task))?;
                eprintln!("{} {}: {task}: {measured}, {:.2} s of CPU", corpus.name, tools[at], measured.cpu_seconds);
                timings[at].push(measured);
                if task == Task::First {
                    sizes[at] = bytes_under(&contender.home.join("repository"))?;
                }
            }
            corpus.assert_restored_at(&contender.restored())?;
        }
    }
    let mut rows = vec![row("Task", tools.iter().map(ToString::to_string).chain(["Ratio to the fastest peer".into()]))];
    for (task, timings) in Task::iter().zip(timings) {
        let medians: Vec<_> = timings.into_iter().map(median).collect();
        let fastest_peer = medians[1..].iter().map(|peer| peer.seconds).min_by(f64::total_cmp);
        let ratio = fastest_peer.map_or("-".into(), |seconds| format!("{:.1}x", seconds / medians[0].seconds));
        rows.push(row(task, medians.iter().map(ToString::to_string).chain([ratio])));
    }
    rows.push(row(
        "Repository size",
        sizes.iter().map(|bytes| format!("{} MB", bytes / 1_000_000)).chain([String::new()]),
    ));
    print_table(&format!("{}, {} MB", corpus.name, bytes_under(&corpus.path)? / 1_000_000), &rows);
    Ok(())
}
