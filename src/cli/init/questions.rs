//! Asks on the terminal for what the flags left open.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Arguments, OnDiskChoice};
use crate::cli::console::Console;
use crate::manifest::{Azure, S3};
use crate::schedule::Schedule;
use crate::store::{Login, Secret};

/// Returns the cloud's key, if one was typed.
pub(super) fn ask(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    let mut key = None;
    if arguments.source.is_none() {
        arguments.source = Some(until_valid(console, "Folder to archive:", parse_source)?);
    }
    if arguments.path.is_none() {
        key = ask_destination(console, arguments)?;
    }
    if !arguments.has_copies() {
        key = ask_second_copy(console, arguments)?.or(key);
    }
    if arguments.schedule.is_none() {
        console.say("");
        console.say("A schedule is hourly, daily, weekly, monthly, five cron fields, or none.");
        arguments.schedule = until_valid(console, "Schedule [daily]:", parse_schedule)?;
    }
    if arguments.on_disk.is_none() {
        let choices = [
            ("the files", OnDiskChoice::Files),
            ("the files, and a small pointer beside each", OnDiskChoice::FilesAndPointers),
            ("only the pointers: each file is DELETED once it is archived", OnDiskChoice::Pointers),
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    Folder,
    Azure,
    S3,
}

/// Returns the cloud's key, if one was typed.
fn ask_destination(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    let choices = [
        ("a local folder, such as a USB disk", Destination::Folder),
        ("Azure Blob Storage", Destination::Azure),
        ("Amazon S3, or a server like it", Destination::S3),
    ];
    let destination = if arguments.bucket.is_some() {
        Destination::S3
    } else if arguments.account.is_some() || arguments.container.is_some() || arguments.has_sign_in() {
        Destination::Azure
    } else {
        choose(console, "Where does the archive go?", &choices)?
    };
    match destination {
        Destination::Folder => {
            arguments.path = Some(until_valid(console, "Folder for the archive:", parse_repository_folder)?);
            Ok(None)
        }
        Destination::Azure => ask_azure(console, arguments),
        Destination::S3 => ask_s3(console, arguments),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SecondCopy {
    None,
    RemovableDisk,
    Folder,
    Azure,
    S3,
}

/// Returns the cloud's key, if one was typed.
fn ask_second_copy(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    let mut choices = vec![
        ("no, one copy is enough for now", SecondCopy::None),
        ("on a disk that is not always plugged in", SecondCopy::RemovableDisk),
        ("in a folder that is always there", SecondCopy::Folder),
    ];
    if arguments.path.is_some() {
        choices.push(("in Azure Blob Storage", SecondCopy::Azure));
        choices.push(("in Amazon S3, or a server like it", SecondCopy::S3));
    }
    let ask_folder = || until_valid(console, "Folder for the second copy:", parse_repository_folder);
    match choose(console, "Keep a second copy? Two copies mend each other, and either restores alone.", &choices)? {
        SecondCopy::None => {}
        SecondCopy::RemovableDisk => arguments.copy_to_removable.push(ask_folder()?),
        SecondCopy::Folder => arguments.copy_to.push(ask_folder()?),
        // Only the first repository can be a cloud, and it makes no difference which of the two is first.
        cloud @ (SecondCopy::Azure | SecondCopy::S3) => {
            arguments.copy_to.extend(arguments.path.take());
            return if cloud == SecondCopy::Azure { ask_azure(console, arguments) } else { ask_s3(console, arguments) };
        }
    }
    Ok(None)
}

fn ask_s3(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    if arguments.bucket.is_none() {
        arguments.bucket = Some(until_valid(console, "Bucket:", |answer| {
            S3::check_bucket(answer)?;
            Ok(answer.to_owned())
        })?);
    }
    if !arguments.has_s3_server() {
        let endpoint = console.ask("The server's URL (empty for AWS):")?;
        arguments.endpoint = Some(endpoint).filter(|url| !url.is_empty());
        arguments.region = Some(ask_name(console, "Region, such as us-east-1:", S3::check_region)?);
    }
    while arguments.access_key.as_ref().is_none_or(String::is_empty) {
        arguments.access_key = Some(console.ask("Access key id:")?);
    }
    let mut key = None;
    while arguments.key_file.is_none() && key.is_none() {
        key = console.ask_secret("Secret access key:")?;
    }
    Ok(key)
}

fn ask_azure(console: &Console, arguments: &mut Arguments) -> Result<Option<Secret>> {
    if arguments.account.is_none() {
        arguments.account = Some(ask_name(console, "Storage account:", Azure::check_account)?);
    }
    if arguments.container.is_none() {
        arguments.container = Some(ask_name(console, "Container:", Azure::check_container)?);
    }
    if arguments.has_sign_in() {
        return Ok(None);
    }
    let key = console.ask_secret("Account key (empty to sign in with the Azure CLI):")?;
    if key.is_none() {
        arguments.login = Some(Login::AzureCli);
    }
    Ok(key)
}

fn ask_name(console: &Console, question: &str, check: fn(&str) -> Result<(), &'static str>) -> Result<String> {
    until_valid(console, question, |answer| {
        let name = answer.to_lowercase();
        check(&name)?;
        Ok(name)
    })
}

fn parse_source(answer: &str) -> Result<PathBuf, String> {
    let folder = expand(answer);
    if folder.is_dir() { Ok(folder) } else { Err("That is not a folder.".into()) }
}

fn parse_repository_folder(answer: &str) -> Result<PathBuf, String> {
    let folder = std::path::absolute(expand(answer)).map_err(|_| "Name a folder.")?;
    if folder.parent().is_some_and(Path::is_dir) { Ok(folder) } else { Err("Its parent does not exist.".into()) }
}

fn parse_schedule(answer: &str) -> Result<Option<Schedule>, String> {
    if answer.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let text = if answer.is_empty() { "daily" } else { answer };
    Ok(Some(text.parse()?))
}

/// An empty answer takes the first choice.
fn choose<T: Copy>(console: &Console, question: &str, choices: &[(&str, T)]) -> Result<T> {
    console.say("");
    console.say(question);
    for (index, (text, _)) in choices.iter().enumerate() {
        console.say(format!("  {}  {text}", index + 1));
    }
    let number = until_valid(console, "Choice [1]:", |answer| match answer.parse::<usize>() {
        Ok(number) if (1..=choices.len()).contains(&number) => Ok(number),
        Err(_) if answer.is_empty() => Ok(1),
        _ => Err(format!("Type a number from 1 to {}.", choices.len())),
    })?;
    let (_, chosen) = choices[number - 1];
    Ok(chosen)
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
