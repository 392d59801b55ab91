//! A first archive to two folders, beside one to a single folder.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::corpus::Corpus;
use crate::measure::{Measured, Scratch, measure, median, print_table, row, succeed, warm};
use crate::tools::Ours;

pub fn run(work: &Path, corpora: &[Corpus], rounds: usize) -> Result<()> {
    let mut rows = vec![row("Corpus", ["One folder", "Two folders", "Ratio"])];
    for corpus in corpora {
        let mut to_one = Vec::new();
        let mut to_two = Vec::new();
        for _ in 0..rounds.max(1) {
            to_one.push(first_archive(work, corpus, "'r'")?);
            to_two.push(first_archive(work, corpus, "['r', 'second']")?);
        }
        let one = median(to_one);
        let two = median(to_two);
        rows.push(row(&corpus.name, [one.to_string(), two.to_string(), format!("{:.2}", two.seconds / one.seconds)]));
    }
    print_table("A first archive", &rows);
    Ok(())
}

/// `listed` is the value of the job's `repository`. The last repository on it must restore the corpus.
fn first_archive(work: &Path, corpus: &Corpus, listed: &str) -> Result<Measured> {
    let scratch = Scratch::new(work)?;
    let ours = Ours::in_folder(scratch.path(), &corpus.path)?;
    let path = scratch.path().join("plan.toml");
    let plan = fs::read_to_string(&path)?.replace("repository = 'r'", &format!("repository = {listed}"));
    fs::write(path, format!("{plan}[repository.second]\npath = 'second'\npassphrase = 'another one'\n"))?;
    warm(&corpus.path)?;
    let measured = measure(&ours.command("plan.toml"))?;
    eprintln!("{} to {listed}: {measured}, {:.2} s of CPU", corpus.name, measured.cpu_seconds);

    let last = if listed.contains("second") { "second" } else { "r" };
    succeed(&mut ours.command(&format!("restore plan.toml --repository {last} --to restored")))?;
    corpus.assert_restored_at(&scratch.path().join("restored"))?;
    Ok(measured)
}
