//! A validated `[job.NAME]` table.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use strum::{Display, EnumString, VariantNames};

use super::error::{FieldError, require};
use super::paths::{BaseFolder, home, resolved};
use super::values::FromText;
use super::wrappers::{Quoted, ShortOr};
use super::{Program, RepositorySpec, SecretSource, copies, document, sources};
use crate::format::path::TreePath;
use crate::platform;
use crate::schedule::Schedule;
use crate::source::{Excludes, Rules, SourceFolder, Sources};
use crate::steps::archive::OnDisk;
use crate::steps::cleanup::RetentionPolicy;
use crate::store::Secret;

const DEFAULT_REHASH_AFTER: Duration = Duration::from_hours(90 * 24);
const DEFAULT_REMOVE_AFTER: Duration = Duration::from_mins(10);
const DEFAULT_MAX_SHRINK: f64 = 0.5;
const DEFAULT_SETTLE: Duration = Duration::from_secs(10);
const DEFAULT_MIN_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Job {
    pub(crate) name: String,
    pub sources: Sources,
    /// As they are listed. Never empty.
    pub repositories: Vec<RepositorySpec>,
    /// How many of them should hold each file.
    pub(crate) min_copies: usize,
    /// Never empty.
    pub steps: Vec<Step>,
    pub schedule: Option<Schedule>,
    pub(crate) watch: Option<Watch>,
    pub(crate) fast_hash: bool,
    pub(crate) rehash_after: Duration,
    pub(crate) on_disk: OnDisk,
    pub(crate) excludes: Excludes,
    pub(crate) keep: Option<RetentionPolicy>,
    pub max_shrink: f64,
    pub timeout: Option<Duration>,
    pub(crate) hooks: Hooks,
    pub(crate) ping: Option<SecretSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Step {
    Archive,
    Repair,
    Cleanup,
    Check,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    pub(crate) settle: Duration,
    pub(crate) min_interval: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Hooks {
    pub(crate) before: Option<Program>,
    pub(crate) after: Option<Program>,
    pub(crate) on_failure: Option<Program>,
}

impl Job {
    pub(super) fn validate(
        name: String,
        table: document::Job,
        repositories: &[RepositorySpec],
        base: &BaseFolder,
    ) -> Result<Self, FieldError> {
        let repositories = copies::listed_repositories(&table.repository, repositories)?;
        let min_copies = copies::min_copies(table.min_copies, repositories.len())?;
        let on_disk = on_disk(&table)?;
        let keep = match table.keep {
            Some(counts) => Some(keep(counts, on_disk)?),
            None => None,
        };
        let steps = match table.steps {
            Some(steps) => steps.into_iter().map(|Quoted(step)| step).collect(),
            None => vec![Step::Archive],
        };
        require(!steps.is_empty(), "steps", "a job needs at least one step")?;
        let watch = watch(table.watch);
        require(watch.is_none() || steps.contains(&Step::Archive), "watch", "`steps` must include \"archive\"")?;
        let timeout = table.timeout.map(|Quoted(time)| time);
        require(timeout != Some(Duration::ZERO), "timeout", "zero leaves no time; remove the key for no limit")?;
        let sources = sources::validate(table.source, base)?;
        let reason = "a command's output cannot be watched; give the job a `schedule`";
        require(watch.is_none() || !sources.folders().is_empty(), "watch", reason)?;
        let ping = SecretSource::validate("ping", table.ping, base)?;
        if let Some(SecretSource::Literal(url)) = &ping {
            Self::ping_url(url).map_err(|error| FieldError::at("ping", error))?;
        }
        let home = home();
        let mut spellings = sources.folders().to_vec();
        for folder in sources.folders() {
            spellings.push(SourceFolder { top: folder.top.clone(), path: resolved(&folder.path) });
        }
        let rules = Rules {
            patterns: &table.exclude.unwrap_or_default(),
            folders: &spellings,
            spares_top_names: sources.is_table(),
            home: home.as_deref(),
            default_list: table.default_excludes.unwrap_or(true),
            one_file_system: table.one_file_system.unwrap_or(false),
        };
        let excludes = Excludes::new(&rules).map_err(|error| FieldError::at("exclude", format!("{error:#}")))?;
        let hooks = Hooks {
            before: hook("before", table.before, base)?,
            after: hook("after", table.after, base)?,
            on_failure: hook("on-failure", table.on_failure, base)?,
        };
        Ok(Self {
            name,
            sources,
            repositories,
            min_copies,
            steps,
            schedule: table.schedule.map(|Quoted(schedule)| schedule),
            watch,
            fast_hash: table.fast_hash.unwrap_or(false),
            rehash_after: table.rehash_after.map_or(DEFAULT_REHASH_AFTER, |Quoted(time)| time),
            on_disk,
            excludes,
            keep,
            max_shrink: table.max_shrink.map_or(DEFAULT_MAX_SHRINK, |Quoted(share)| share.0),
            timeout,
            hooks,
            ping,
        })
    }

    pub(crate) fn writes_pointers(&self) -> bool {
        !matches!(self.on_disk, OnDisk::Files)
    }

    pub(crate) fn removes_files(&self) -> bool {
        matches!(self.on_disk, OnDisk::Pointers { .. })
    }

    /// Whether the patterns leave out this path of a snapshot, or a folder above it.
    pub(crate) fn leaves_out(&self, path: &TreePath, is_dir: bool) -> bool {
        let mut folders_above = path.ancestors().skip(1);
        self.excludes.excludes_bytes(path, is_dir)
            || folders_above.any(|folder| self.excludes.excludes_bytes(folder, true))
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.repositories.iter().flat_map(RepositorySpec::secrets).chain(&self.ping)
    }

    /// Reads the value of `ping`. The error does not show it.
    pub(crate) fn ping_url(secret: &Secret) -> anyhow::Result<url::Url> {
        url::Url::from_text(secret.expose()).map_err(anyhow::Error::msg)
    }

    pub(super) fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if self.keep.is_some() && !self.steps.contains(&Step::Cleanup) {
            notices.push(
                "`keep` applies only when you run `arius-run cleanup`; add \"cleanup\" to `steps` to apply it every run".into(),
            );
        }
        let has_other_steps = self.steps.iter().any(|step| *step != Step::Archive);
        if self.watch.is_some() && self.schedule.is_none() && has_other_steps {
            notices.push("a change runs only the archive step; add a `schedule` for the other steps".into());
        }
        if self.watch.is_some() && self.schedule.is_none() && !self.sources.commands().is_empty() {
            notices.push("the commands run only when a folder changes; add a `schedule` to run them regularly".into());
        }
        for missing in self.sources.paths().filter(|path| !path.is_dir()) {
            notices.push(format!("the source is not a folder at present: {}", missing.display()));
        }
        notices
    }
}

impl Hooks {
    pub(crate) fn programs(&self) -> impl Iterator<Item = &Program> {
        [&self.before, &self.after, &self.on_failure].into_iter().flatten()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Job").field("name", &self.name).finish_non_exhaustive()
    }
}

fn on_disk(table: &document::Job) -> Result<OnDisk, FieldError> {
    if table.remove_local == Some(true) {
        let refusal = format!("`remove-local` is not available on {}; remove this key", platform::NAME);
        require(platform::CAN_REMOVE, "remove-local", refusal)?;
        require(
            table.write_pointers != Some(false),
            "write-pointers",
            "`remove-local` needs pointers; remove this key",
        )?;
        let remove_after = table.remove_after.map_or(DEFAULT_REMOVE_AFTER, |Quoted(time)| time);
        Ok(OnDisk::Pointers { remove_after })
    } else if table.write_pointers == Some(true) {
        Ok(OnDisk::FilesAndPointers)
    } else {
        Ok(OnDisk::Files)
    }
}

fn keep(table: document::Keep, on_disk: OnDisk) -> Result<RetentionPolicy, FieldError> {
    let keep = RetentionPolicy {
        last: table.last.unwrap_or(0),
        hourly: table.hourly.unwrap_or(0),
        daily: table.daily.unwrap_or(0),
        weekly: table.weekly.unwrap_or(0),
        monthly: table.monthly.unwrap_or(0),
        yearly: table.yearly.unwrap_or(0),
    };
    let counts = [keep.last, keep.hourly, keep.daily, keep.weekly, keep.monthly, keep.yearly];
    let keeps_something = counts.iter().any(|count| *count > 0);
    require(keeps_something, "keep", "this keeps nothing; give a count, or remove the key to keep everything")?;
    let reason = "with `remove-local` a snapshot may hold a file's only copy, so none may expire";
    require(!matches!(on_disk, OnDisk::Pointers { .. }), "keep", reason)?;
    Ok(keep)
}

fn watch(written: Option<ShortOr<document::Watch>>) -> Option<Watch> {
    let table = match written? {
        ShortOr::Short(false) => return None,
        ShortOr::Short(true) => document::Watch::default(),
        ShortOr::Table(table) => table,
    };
    Some(Watch {
        settle: table.settle.map_or(DEFAULT_SETTLE, |Quoted(time)| time),
        min_interval: table.min_interval.map_or(DEFAULT_MIN_INTERVAL, |Quoted(time)| time),
    })
}

fn hook(key: &str, words: Option<Vec<String>>, base: &BaseFolder) -> Result<Option<Program>, FieldError> {
    match words {
        Some(words) => Ok(Some(Program::validate(key, words, base)?)),
        None => Ok(None),
    }
}
