//! Archiving a command's output, beside the peers that read a pipe.

use std::path::Path;

use anyhow::Result;

use crate::corpus::Corpus;
use crate::measure::{Scratch, measure, print_table, row, warm};
use crate::tools::{Contender, Tool};

pub fn run(work: &Path, corpus: &Corpus, tools: &[Tool]) -> Result<()> {
    let scratch = Scratch::new(work)?;
    let folder = corpus.path.to_string_lossy();
    let producer = ["tar", "-cf", "-", "-C", &folder, "."];
    let mut rows = vec![row("Program", ["First", "Unchanged"])];
    for tool in tools {
        let contender = Contender::prepare(*tool, scratch.path(), &corpus.path)?;
        let Some(command) = contender.archive_output(&producer)? else { continue };
        warm(&corpus.path)?;
        let first = measure(&command)?;
        let unchanged = measure(&command)?;
        rows.push(row(tool, [first, unchanged]));
    }
    print_table(&format!("The output of tar over {}", corpus.name), &rows);
    Ok(())
}
