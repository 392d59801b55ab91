//! From the words as people type them to arguments, or to a refusal.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};

use super::Arguments;
use super::error::CommandError;
use super::exit::{self, Exit};
use super::output::Output;

/// On failure, the reason has been printed. Help and the version count as failures whose exit code is 0.
pub(super) fn parse(words: Vec<OsString>) -> Result<Arguments, Exit> {
    let json = words.iter().any(|word| word == "--json");
    let words = with_share_attached(with_implied_run(words));
    Arguments::try_parse_from(words).map_err(|error| refuse_usage(&with_order_tip(error), json))
}

/// Turns `arius-run PLAN` into `arius-run run PLAN`.
/// A first word that looks like a mistyped command is left alone, so that it gets a suggestion.
fn with_implied_run(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_global = |word: &&OsString| ["--json", "-v", "--verbose"].iter().any(|flag| word == flag);
    let Some(first) = words.iter().skip(1).find(|word| !is_global(word)) else { return words };
    let is_command = Arguments::command().find_subcommand(first).is_some()
        || ["help", "-h", "--help", "-V", "--version"].iter().any(|word| first == word);
    let text = first.to_string_lossy();
    if !is_command && (text.starts_with('-') || text.contains(['.', '/']) || Path::new(first).exists()) {
        words.insert(1, "run".into());
    }
    words
}

/// Lets both `--read-data 5%` and `--read-data plan.toml` mean what they seem to.
fn with_share_attached(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_share =
        |word: &OsString| word.to_str().is_some_and(|word| word.ends_with('%') || word.eq_ignore_ascii_case("all"));
    if let Some(at) = words.windows(2).position(|pair| pair[0] == "--read-data" && is_share(&pair[1])) {
        let share = words.remove(at + 1);
        words[at].push("=");
        words[at].push(share);
    }
    words
}

/// `arius-run PLAN ls` is a natural guess after `arius-run PLAN`.
fn with_order_tip(mut error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && Arguments::command().find_subcommand(word).is_some()
    {
        let tip = format!("the command goes before the manifest, as in `arius-run {word} PLAN`");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn refuse_usage(error: &clap::Error, json: bool) -> Exit {
    if json && error.use_stderr() {
        let text = error.to_string();
        let first_paragraph = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let message = first_paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
        return exit::conclude(Err(CommandError::Usage(message)), &Output::new(true));
    }
    let _ = error.print();
    if error.use_stderr() { Exit::Usage } else { Exit::Done }
}
