//! What is generated from the types: the schema, shell completions and the manual page.

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;

use super::Arguments;
use super::context::Context;
use super::exit::Exit;
use crate::manifest;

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
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    command.build();
    describe_commands(&command, &mut page)?;
    let mut notes = Vec::new();
    top.render_extra_section(&mut notes)?;
    page.extend(String::from_utf8(notes)?.replace(".SH EXTRA", ".SH NOTES").bytes());
    print(context, &page)
}

/// One page holds every command, where clap_mangen would write a page for each.
fn describe_commands(parent: &clap::Command, page: &mut Vec<u8>) -> Result<()> {
    for command in parent.get_subcommands() {
        if command.has_subcommands() {
            describe_commands(command, page)?;
            continue;
        }
        let is_common = |argument: &clap::Arg| argument.is_global_set() || argument.get_id() == "help";
        let man = Man::new(
            command.clone().mut_args(|argument| if is_common(&argument) { argument.hide(true) } else { argument }),
        );
        let mut sections = Vec::new();
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        page.extend(format!(".SS \"{}\"\n", command.get_bin_name().unwrap_or(command.get_name())).bytes());
        // Each section comes with a heading, and with a preamble that the page already has.
        for line in String::from_utf8(sections)?.lines().filter(|line| !line.contains(".ds Aq")) {
            page.extend(if line.starts_with(".SH") { ".PP" } else { line }.bytes().chain(*b"\n"));
        }
    }
    Ok(())
}

fn print(context: &Context, bytes: &[u8]) -> Result<Exit> {
    context.output.raw(bytes).map(|()| Exit::Done)
}
