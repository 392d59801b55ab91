//! Times the release binary beside the peers that are on the path. `docs/performance.md` has the method and the figures.

#[allow(dead_code)]
#[path = "../../tests/suite/support/azurite.rs"]
mod azurite;
#[allow(dead_code)]
#[path = "../../tests/suite/support/mock_azure/mod.rs"]
mod mock_azure;
#[allow(dead_code)]
#[path = "../../tests/suite/support/s3_servers.rs"]
mod s3_servers;

mod azure;
mod bare;
mod copies;
mod corpus;
mod measure;
mod mount;
mod output;
mod peers;
mod s3;
mod scale;
mod slow_link;
mod tools;
mod web;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use corpus::Corpus;
use tools::Tool;

#[derive(Parser)]
struct Arguments {
    /// What to run [default: all]
    suites: Vec<Suite>,
    /// Holds the corpora, which are kept, and each run's repositories. It needs 60 GB
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench"))]
    work: PathBuf,
    /// `linux`, `random` or the path of any folder. May be repeated
    #[arg(long, default_values = ["linux", "random"])]
    corpus: Vec<String>,
    /// Each figure of the `peers` suite is the median of this many rounds
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Leave the peers out
    #[arg(long)]
    alone: bool,
    /// A peer to compare with. May be repeated [default: all]
    #[arg(long)]
    peer: Vec<Tool>,
    /// For the `changing` suite: a program that, given a folder and a day, makes files on day 0 and then changes them
    #[arg(long)]
    changer: Option<PathBuf>,
    /// Another build of arius-run to time, such as a static one
    #[arg(long, default_value = env!("CARGO_BIN_EXE_arius-run"), hide_default_value = true)]
    binary: PathBuf,
    /// Be the bare program, with `--work` for its repository
    #[arg(long, hide = true)]
    bare: Option<bare::Work>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn tools(&self) -> Vec<Tool> {
        match self.peer.as_slice() {
            _ if self.alone => Tool::available(&[]),
            [] => Tool::available(Tool::value_variants()),
            peers => Tool::available(peers),
        }
    }

    fn corpora(&self, work: &Path) -> Result<Vec<Corpus>> {
        self.corpus.iter().map(|name| Corpus::named(name, work)).collect()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Archive, check and restore in a local folder, beside the peers and a bare program
    Peers,
    /// What each of 30 days adds to the repository, beside the peers
    Changing,
    /// The first archive to a mock of Azure, at three speeds
    Compression,
    /// A mock of Azure with 30 ms of latency and 100 Mbit/s
    Link,
    /// SeaweedFS behind the same link. It needs `weed` on the PATH
    S3Link,
    /// Every command, on a tiny repository and on each corpus
    Commands,
    /// 100,000 and 1,000,000 files, and a million in one folder
    Scale,
    /// The web interface, on 100,000 files in one folder and on 1,000,000 files
    Web,
    /// A first archive to two folders, beside one to a single folder
    Copies,
    /// 1,000 snapshots
    History,
    /// One file of 20 GB, first and after a change, beside the peers
    Huge,
    /// Restoring that file, beside the peers
    HugeRestore,
    /// `find` and `tar` over each corpus when it is mounted, beside restic
    Mount,
    /// Random reads in a mounted file of 5 GB, beside restic
    MountedFile,
    /// The output of `tar` over each corpus, first and again, beside the peers
    Output,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let work = &std::path::absolute(&arguments.work)?;
    if let Some(bare_work) = arguments.bare {
        return bare::run(bare_work, work);
    }
    std::fs::create_dir_all(work).with_context(|| format!("cannot create {}", work.display()))?;
    let binary = std::path::absolute(&arguments.binary)?;
    tools::BINARY.get_or_init(|| binary);

    let suites = if arguments.suites.is_empty() { Suite::value_variants() } else { &arguments.suites };
    for suite in suites {
        match suite {
            Suite::Peers => {
                let tools = [arguments.tools(), vec![Tool::Bare]].concat();
                for corpus in arguments.corpora(work)? {
                    peers::run(work, &corpus, arguments.rounds, &tools)?;
                }
            }
            Suite::Changing => match &arguments.changer {
                Some(changer) => peers::changing(work, changer, &arguments.tools())?,
                None => eprintln!("the suite `changing` is left out: it needs --changer"),
            },
            Suite::Compression => {
                for corpus in arguments.corpora(work)? {
                    azure::compression(work, &corpus)?;
                }
            }
            Suite::Link => {
                for corpus in arguments.corpora(work)? {
                    azure::over_slow_link(work, &corpus)?;
                }
            }
            Suite::S3Link => {
                for corpus in arguments.corpora(work)? {
                    s3::over_slow_link(work, &corpus)?;
                }
            }
            Suite::Commands => {
                let mut corpora = vec![Corpus::small_files(work, 20, 10)?];
                corpora.extend(arguments.corpora(work)?);
                scale::commands(work, &corpora)?;
            }
            Suite::Scale => scale::million(work)?,
            Suite::Web => web::run(work)?,
            Suite::Copies => copies::run(work, &arguments.corpora(work)?, arguments.rounds)?,
            Suite::History => scale::history(work)?,
            Suite::HugeRestore => peers::huge_restore(work, &arguments.tools())?,
            Suite::Huge => peers::huge(work, &arguments.tools())?,
            Suite::Mount => {
                for corpus in arguments.corpora(work)? {
                    mount::run(work, &corpus, arguments.rounds, &arguments.tools())?;
                }
            }
            Suite::MountedFile => {
                mount::random_reads(work, &Corpus::one_big_file(work)?, arguments.rounds, &arguments.tools())?;
            }
            Suite::Output => {
                for corpus in arguments.corpora(work)? {
                    output::run(work, &corpus, &arguments.tools())?;
                }
            }
        }
    }
    Ok(())
}
