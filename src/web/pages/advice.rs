//! What to do about a job's trouble.
//!
//! The journal has only the message of a failure, so the advice goes by its words. The message is shown too.

use crate::runner::status::Health;

/// The one refusal that a person can judge from the pages alone.
const SHRUNK: &str = "has shrunk from";

/// The first whose words are in the message applies.
const BY_MESSAGE: [(&str, &str); 13] = [
    (SHRUNK, "Many files have gone since the last backup. If you did not delete them, bring them back under Files."),
    (
        "--allow-shrink",
        "The folder, or a disk inside it, seems to be missing. Connect the disk, and run the backup again.",
    ),
    (
        "--allow-moved-source",
        "The folder has moved, or this is another computer. Whoever set up the backup must confirm that.",
    ),
    (
        "--allow-new-repository",
        "The storage is missing, or is not the usual one. Connect the right disk, and run the backup again.",
    ),
    ("plug its disk in", "One of the backup disks has been away for too long. Plug it in, and run the backup."),
    ("No space left", "A disk is full. Make room on it, and run the backup again."),
    ("hook", "A command that belongs to this backup failed. Show the message below to whoever set it up."),
    ("passphrase", "The storage could not be unlocked. Whoever set up the backup should check its passphrase."),
    (
        "check: ",
        "The stored backup has damage. Run it again, which stores what it can anew, and tell whoever set it up.",
    ),
    ("cannot open the source", "The folder cannot be found. Connect its disk, and run the backup again."),
    ("was interrupted", "The computer or the program stopped in the middle. Nothing is lost: run the backup again."),
    ("is not mounted", "Connect the backup disk, and run the backup again."),
    (
        "waiting to be archived",
        "Your latest changes are not backed up yet. Check the storage, and run the backup again.",
    ),
];

pub(super) struct Advice {
    pub(super) text: &'static str,
    pub(super) reason: Option<String>,
    pub(super) offers_shrink: bool,
}

impl Advice {
    /// `None` if all is well.
    pub(super) fn for_job(health: Health, reason: Option<&str>) -> Option<Self> {
        let general = match health {
            Health::Ok => return None,
            Health::New => "Run it once to make the first backup.",
            Health::Incomplete => {
                "The other files are safe. The latest run in the history names those that were missed."
            }
            Health::Overdue => "Check that the storage is connected, and run the backup.",
            Health::Failing => "Check that the disks and the network are connected, and run the backup again.",
        };
        // The reason for an incomplete run names a file, whose name could hold any words.
        let message = reason.filter(|_| health != Health::Incomplete).unwrap_or_default();
        let specific = BY_MESSAGE.iter().find(|(words, _)| message.contains(words));
        Some(Self {
            text: specific.map_or(general, |(_, text)| text),
            reason: reason.map(str::to_owned),
            offers_shrink: message.contains(SHRUNK),
        })
    }
}
