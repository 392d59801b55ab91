//! Asks on the terminal for what the flags left open.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Arguments, Stays};
use crate::cli::console::Console;
use crate::manifest::Azure;
use crate::store::{Login, Secret};

/// Returns the account key, if one was typed.
pub(super) fn ask(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    let mut key = None;
    if arguments.source.is_none() {
        arguments.source = Some(until_valid(console, "Folder to archive:", |answer| match expand(answer) {
            folder if folder.is_dir() => Ok(folder),
            _ => Err("That is not a folder.".into()),
        })?);
    }
    if arguments.path.is_none() {
        key = destination(console, arguments)?;
    }
    if arguments.schedule.is_none() {
        console.say("");
        console.say("A schedule is hourly, daily, weekly, monthly, five cron fields, or none.");
        arguments.schedule = until_valid(console, "Schedule [daily]:", |answer| match answer {
            "" => "daily".parse().map(Some),
            _ if answer.eq_ignore_ascii_case("none") => Ok(None),
            _ => answer.parse().map(Some),
        })?;
    }
    if arguments.on_disk.is_none() {
        let choices = [
            ("the files", Stays::Files),
            ("the files, and a small pointer beside each", Stays::FilesAndPointers),
            ("only the pointers: each file is DELETED once it is archived", Stays::Pointers),
        ];
        arguments.on_disk = Some(choose(console, "What stays on disk after archiving?", &choices)?);
    }
    if !arguments.fast_hash {
        console.say("");
        console.say("With fast-hash, a run does not read files whose size and times are unchanged.");
        console.say("It is much quicker, and still reads every file once in 90 days.");
        arguments.fast_hash = console.confirm("Use fast-hash?")?;
    }
    console.say("");
    Ok(key)
}

/// Returns the account key, if one was typed.
fn destination(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    let has_sign_in = arguments.key_file.is_some() || arguments.login.is_some();
    let places = [("a local folder, such as a USB disk", false), ("Azure Blob Storage", true)];
    let began_azure = arguments.account.is_some() || arguments.container.is_some() || has_sign_in;
    if !began_azure && !choose(console, "Where does the archive go?", &places)? {
        arguments.path = Some(until_valid(console, "Folder for the archive:", |answer| {
            let folder = std::path::absolute(expand(answer)).map_err(|_| "Name a folder.")?;
            if folder.parent().is_some_and(Path::is_dir) {
                Ok(folder)
            } else {
                Err("Its parent does not exist.".into())
            }
        })?);
        return Ok(None);
    }
    let name = |question, check: fn(&str) -> Result<(), &'static str>| {
        until_valid(console, question, |answer| {
            let name = answer.to_lowercase();
            check(&name).map(|()| name).map_err(Into::into)
        })
    };
    if arguments.account.is_none() {
        arguments.account = Some(name("Storage account:", Azure::check_account)?);
    }
    if arguments.container.is_none() {
        arguments.container = Some(name("Container:", Azure::check_container)?);
    }
    if has_sign_in {
        return Ok(None);
    }
    let key = console.ask_secret("Account key (empty to sign in with the Azure CLI):")?;
    arguments.login = key.is_none().then_some(Login::AzureCli);
    Ok(key)
}

fn choose<T: Copy>(console: &Console, question: &str, choices: &[(&str, T)]) -> Result<T> {
    console.say("");
    console.say(question);
    (1..).zip(choices).for_each(|(number, (text, _))| console.say(format!("  {number}  {text}")));
    until_valid(console, "Choice [1]:", |answer| {
        let index =
            if answer.is_empty() { Some(0) } else { answer.parse::<usize>().ok().and_then(|n| n.checked_sub(1)) };
        let choice = index.and_then(|index| choices.get(index));
        choice.map(|(_, value)| *value).ok_or(format!("Type a number from 1 to {}.", choices.len()))
    })
}

fn until_valid<T>(console: &Console, question: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<T> {
    loop {
        match read(&console.ask(question)?) {
            Ok(value) => return Ok(value),
            Err(complaint) => console.say(complaint),
        }
    }
}

/// No shell has seen the answer, so `~` is ours to expand.
fn expand(answer: &str) -> PathBuf {
    match (Path::new(answer).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => answer.into(),
    }
}
