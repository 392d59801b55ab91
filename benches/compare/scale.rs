//! arius-run alone: every command, many files and many snapshots.

use std::path::Path;

use anyhow::Result;

use crate::corpus::Corpus;
use crate::measure::{Scratch, measure, print_table, row, succeed, warm};
use crate::tools::Ours;

const MAIN: [(&str, &str); 8] = [
    ("First archive", "plan.toml"),
    ("Unchanged, all read again", "plan.toml"),
    ("Unchanged, fast-hash", "fast.toml"),
    ("`ls`", "ls plan.toml"),
    ("`check`", "check plan.toml"),
    ("`repair`", "repair plan.toml"),
    ("`cleanup`", "cleanup plan.toml"),
    ("`restore`", "restore plan.toml --to restored"),
];
const BROWSING: [(&str, &str); 4] = [
    ("`snapshots`", "snapshots plan.toml"),
    ("`diff`", "diff plan.toml latest latest"),
    ("`find`", "find plan.toml *7*"),
    ("`stats`", "stats plan.toml"),
];
const OTHERS: [(&str, &str); 7] = [
    ("`--dry-run`, fast-hash", "fast.toml --dry-run"),
    ("`restore` over identical files", "restore plan.toml --to restored"),
    ("`key export`", "key export plan.toml"),
    ("`validate`", "validate plan.toml"),
    ("`status`", "status plan.toml"),
    ("`history`", "history plan.toml"),
    ("`forget`", "forget plan.toml latest"),
];

pub fn commands(work: &Path, corpora: &[Corpus]) -> Result<()> {
    table(work, "Every command", corpora, &[&MAIN[..], &BROWSING, &OTHERS].concat())
}

pub fn million(work: &Path) -> Result<()> {
    let shapes = [(100_000, 100), (1_000_000, 100), (1_000_000, 1_000_000)];
    let corpora: Result<Vec<_>> =
        shapes.into_iter().map(|(files, per_folder)| Corpus::small_files(work, files, per_folder)).collect();
    table(work, "Many files", &corpora?, &MAIN)
}

fn table(work: &Path, title: &str, corpora: &[Corpus], tasks: &[(&str, &str)]) -> Result<()> {
    let mut rows = vec![row("Task", corpora.iter().map(|corpus| &corpus.name))];
    rows.extend(tasks.iter().map(|(task, _)| vec![(*task).to_owned()]));
    for corpus in corpora {
        let scratch = Scratch::new(work)?;
        let ours = Ours::in_folder(scratch.path(), &corpus.path)?;
        for ((task, words), row) in tasks.iter().zip(&mut rows[1..]) {
            if *words == "plan.toml" {
                // A first pass from the disk can be slow enough for its early pages to be evicted again.
                warm(&corpus.path)?;
                warm(&corpus.path)?;
            }
            let measured = measure(&ours.command(words))?;
            eprintln!("{}: {task}: {measured}, {:.2} s of CPU", corpus.name, measured.cpu_seconds);
            row.push(measured.to_string());
        }
        corpus.assert_restored_at(&scratch.path().join("restored"))?;
    }
    print_table(title, &rows);
    Ok(())
}

pub fn history(work: &Path) -> Result<()> {
    const FILES: usize = 10_000;
    let scratch = Scratch::new(work)?;
    let corpus = Corpus::small_files(scratch.path(), FILES, 100)?;
    let ours = Ours::in_folder(scratch.path(), &corpus.path)?;
    let edit = |round: usize| {
        std::fs::write(corpus.path.join(format!("000/{:03}/edited.txt", round % 100)), round.to_string())
    };
    for round in 1..1000 {
        edit(round)?;
        succeed(&mut ours.command("fast.toml"))?;
    }
    edit(1000)?;
    let mut rows = vec![row("Task", ["Time"])];
    for (task, words) in [&[("The 1,000th archive, fast-hash", "fast.toml")], &MAIN[2..], &BROWSING].concat() {
        rows.push(row(task, [measure(&ours.command(words))?]));
    }
    corpus.assert_restored_at(&scratch.path().join("restored"))?;
    print_table("1,000 snapshots of 10,000 files", &rows);
    Ok(())
}
