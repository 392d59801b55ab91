//! What is generated from the types: the schema, shell completions and the manual page.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use super::context::Context;
use super::exit::Exit;
use super::{Arguments, SHORT_FORM};
use crate::manifest;

const VARIABLES: [(&str, &str); 4] = [
    ("ARIUS_RUN_NOW", "An RFC 3339 time at which the clock starts, to rehearse schedules and retention."),
    ("ARIUS_RUN_PATIENCE", "How long a connection may be silent; 60s unless set. Retries scale with it."),
    ("CREDENTIALS_DIRECTORY", "Where credentials are read from; /etc/credstore unless set."),
    ("TZ", "The time zone of schedules and bandwidth timetables."),
];
const FILES: [(&str, &str); 2] = [
    ("/var/lib/arius-run", "The journal and caches of root. Losing them costs time, never data."),
    ("~/.local/state/arius-run", "Those of any other user, unless XDG_STATE_HOME is set."),
];

pub fn schema(context: &Context) -> Result<Exit> {
    print(context, (serde_json::to_string_pretty(&manifest::schema())? + "\n").as_bytes())
}

pub fn completions(context: &Context, shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "arius-run", &mut script);
    print(context, &script)
}

pub fn man(context: &Context) -> Result<Exit> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    let mut page = Vec::new();
    let top = Man::new(command.clone());
    top.render_title(&mut page)?;
    // A hyphen that troff adds to a flag would look like a part of it.
    page.extend(b".nh\n.ad l\n");
    top.render_name_section(&mut page)?;
    let forms = ["PLAN [OPTIONS]", "COMMAND [OPTIONS]"].map(|form| format!(".B arius\\-run\n{form}\n"));
    write!(page, ".SH SYNOPSIS\n{}.SH DESCRIPTION\n{}\n", forms.join(".br\n"), escaped(SHORT_FORM))?;
    top.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    command.build();
    describe_commands(&command, &mut page)?;
    page.extend(b".SH EXIT STATUS\nThe first of these that applies.\n");
    describe_terms(Exit::MEANINGS.map(|(exit, meaning)| (exit.code().to_string(), meaning)), &mut page)?;
    page.extend(b".SH ENVIRONMENT\n");
    describe_terms(VARIABLES, &mut page)?;
    page.extend(b".SH FILES\n");
    describe_terms(FILES, &mut page)?;
    print(context, without_preambles(&String::from_utf8(page)?).as_bytes())
}

/// One page holds every command, where clap_mangen would write a page for each.
fn describe_commands(parent: &clap::Command, page: &mut Vec<u8>) -> Result<()> {
    for command in parent.get_subcommands() {
        if command.has_subcommands() {
            describe_commands(command, page)?;
            continue;
        }
        let is_common = |argument: &clap::Arg| argument.is_global_set() || argument.get_id() == "help";
        let mut command =
            command.clone().mut_args(|argument| if is_common(&argument) { argument.hide(true) } else { argument });
        let usage = command.render_usage().to_string();
        writeln!(page, ".SS \"{}\"", escaped(usage.trim_start_matches("Usage: ")))?;
        writeln!(page, "{}.", escaped(&command.get_about().unwrap_or_default().to_string()))?;
        if let Some(notes) = command.get_after_help() {
            writeln!(page, ".PP\n.nf\n{}\n.fi", escaped(&notes.to_string()))?;
        }
        let mut options = Vec::new();
        Man::new(command).render_options_section(&mut options)?;
        page.extend(String::from_utf8(options)?.replace(".SH OPTIONS\n", "").bytes());
    }
    Ok(())
}

fn describe_terms<const N: usize>(terms: [(impl AsRef<str>, &str); N], page: &mut Vec<u8>) -> std::io::Result<()> {
    terms.iter().try_for_each(|(term, text)| writeln!(page, ".TP\n.B {}\n{}", escaped(term.as_ref()), escaped(text)))
}

fn escaped(text: &str) -> String {
    text.replace('-', "\\-")
}

/// clap_mangen starts each section with the same two definitions.
fn without_preambles(page: &str) -> String {
    let lines = page.lines().enumerate().filter(|(number, line)| *number < 2 || !line.contains(".ds Aq"));
    lines.map(|(_, line)| format!("{line}\n")).collect()
}

fn print(context: &Context, bytes: &[u8]) -> Result<Exit> {
    context.output.raw(bytes).map(|()| Exit::Done)
}
