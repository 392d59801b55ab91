//! What `init` tells the user to do next.

use std::path::Path;

use super::Arguments;
use super::existing::ExistingRepository;
use crate::cli::wording::shell_word;
use crate::platform;

pub(super) fn next_steps(arguments: &Arguments, passphrase_file: &Path, found: &ExistingRepository) -> String {
    let plan = shell_word(&arguments.plan);
    let mut paragraphs = vec![
        format!("See what would be archived, then archive it:\n  arius-run {plan} --dry-run\n  arius-run {plan}"),
        about_keys(&plan, arguments, passphrase_file, found),
    ];
    if arguments.schedule.is_some() {
        paragraphs.push(about_schedule(&plan));
    }
    paragraphs.join("\n\n")
}

fn about_schedule(plan: &str) -> String {
    if !platform::HAS_SYSTEMD {
        return format!(
            "To keep its schedule, have {} run this every few minutes:\n  arius-run {plan} --due",
            platform::NAME
        );
    }
    let flags = if platform::is_root() { "--out /etc/systemd/system" } else { "--user --out ~/.config/systemd/user" };
    format!("To run it on its schedule:\n  arius-run systemd {plan} {flags}")
}

fn about_keys(plan: &str, arguments: &Arguments, passphrase_file: &Path, found: &ExistingRepository) -> String {
    let file = passphrase_file.display();
    let snapshots = format!("See its snapshots, and the names of their jobs:\n  arius-run snapshots {plan}");
    let which =
        if arguments.has_copies() { format!(" --repository {}", arguments.repository_name()) } else { String::new() };
    let new = format!(
        "The first run makes a recovery key. The archive opens with that key, or with\n\
         the passphrase in {file}. If both are lost, nobody can read it.\n\
         Print the key, and keep it away from this machine:\n  arius-run key export {plan}{which}"
    );
    match found {
        ExistingRepository::Nothing => new,
        ExistingRepository::Unknown(_) => {
            format!("If a repository exists there already, put its passphrase in {file}. Otherwise:\n{new}")
        }
        ExistingRepository::Encrypted(_) => {
            format!("The repository exists already, and opened with what is in {file}.\n{snapshots}")
        }
        ExistingRepository::Unencrypted => format!("The repository exists already, and is not encrypted.\n{snapshots}"),
    }
}
