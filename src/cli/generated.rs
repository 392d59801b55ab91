//! What is generated from the types: the schema, shell completions and the manual page.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_mangen::Man;

use super::context::Context;
use super::error::Result;
use super::exit::Exit;
use super::{Arguments, SHORT_FORM, logging};
use crate::manifest;

const VARIABLES: [(&str, &str); 5] = [
    (
        logging::VARIABLE,
        "Writes a debug log to stderr: a level such as debug, or a filter such as arius_run::store=trace.",
    ),
    ("ARIUS_RUN_NOW", "An RFC 3339 time at which the clock starts, to rehearse schedules and retention."),
    ("ARIUS_RUN_PATIENCE", "How long a connection may be silent; 60s unless set. Retries scale with it."),
    ("CREDENTIALS_DIRECTORY", "Where credentials are read from; /etc/credstore unless set."),
    ("TZ", "The time zone of schedules and bandwidth timetables."),
];
const FILES: [(&str, &str); 2] = [
    ("/var/lib/arius-run", "The journal and caches of root. Losing them costs time, never data."),
    ("~/.local/state/arius-run", "Those of any other user, unless XDG_STATE_HOME is set."),
];

pub(super) fn schema(context: &Context) -> Result<Exit> {
    let schema = serde_json::to_string_pretty(&manifest::schema()).map_err(anyhow::Error::new)? + "\n";
    context.output.raw(schema.as_bytes())?;
    Ok(Exit::Done)
}

pub(super) fn completions(context: &Context, shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "arius-run", &mut script);
    context.output.raw(&script)?;
    Ok(Exit::Done)
}

pub(super) fn man(context: &Context) -> Result<Exit> {
    let page = manual_page()?;
    context.output.raw(page.as_bytes())?;
    Ok(Exit::Done)
}

fn manual_page() -> io::Result<String> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    let mut page = Vec::new();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    // This turns hyphenation off, since a hyphen that troff adds to a flag would look like a part of it.
    page.extend(b".nh\n.ad l\n");
    top.render_name_section(&mut page)?;
    page.extend(b".SH SYNOPSIS\n.B arius\\-run\nPLAN [OPTIONS]\n.br\n.B arius\\-run\nCOMMAND [OPTIONS]\n");
    writeln!(page, ".SH DESCRIPTION\n{}", escaped(SHORT_FORM))?;
    top.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    command.build();
    describe_commands(&command, &mut page)?;
    page.extend(b".SH EXIT STATUS\nThe first of these that applies.\n");
    for (exit, meaning) in Exit::MEANINGS {
        describe_term(&exit.code().to_string(), meaning, &mut page)?;
    }
    page.extend(b".SH ENVIRONMENT\n");
    for (variable, meaning) in VARIABLES {
        describe_term(variable, meaning, &mut page)?;
    }
    page.extend(b".SH FILES\n");
    for (file, meaning) in FILES {
        describe_term(file, meaning, &mut page)?;
    }
    Ok(without_repeated_preambles(&String::from_utf8_lossy(&page)))
}

/// One page holds every command, where clap_mangen would write a page for each.
fn describe_commands(parent: &clap::Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        if command.has_subcommands() {
            describe_commands(command, page)?;
            continue;
        }
        let mut command = command.clone().mut_args(hide_if_common);
        let usage = command.render_usage().to_string();
        writeln!(page, ".SS \"{}\"", escaped(usage.trim_start_matches("Usage: ")))?;
        writeln!(page, "{}.", escaped(&command.get_about().unwrap_or_default().to_string()))?;
        if let Some(notes) = command.get_after_help() {
            writeln!(page, ".PP\n.nf\n{}\n.fi", escaped(&notes.to_string()))?;
        }
        let mut options = Vec::new();
        Man::new(command).render_options_section(&mut options)?;
        page.extend(String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "").bytes());
    }
    Ok(())
}

/// The options that every command has are described once, at the top of the page.
fn hide_if_common(argument: clap::Arg) -> clap::Arg {
    if argument.is_global_set() || argument.get_id() == "help" { argument.hide(true) } else { argument }
}

fn describe_term(term: &str, meaning: &str, page: &mut Vec<u8>) -> io::Result<()> {
    writeln!(page, ".TP\n.B {}\n{}", escaped(term), escaped(meaning))
}

fn escaped(text: &str) -> String {
    text.replace('-', "\\-")
}

/// clap_mangen starts each section with the same two lines, which the page needs only once.
fn without_repeated_preambles(page: &str) -> String {
    let mut kept = String::new();
    for (number, line) in page.lines().enumerate() {
        if number < 2 || !line.contains(".ds Aq") {
            kept += line;
            kept.push('\n');
        }
    }
    kept
}
