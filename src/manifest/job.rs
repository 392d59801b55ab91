//! A validated `[job.NAME]` table.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use strum::{Display, EnumString, VariantNames};

use super::diagnostics::{Fault, require};
use super::paths::{Base, Program, home, resolved};
use super::values::{FromText, ShortOr, Text};
use super::{Repository, SecretSource, document, suggestion};
use crate::schedule::Schedule;
use crate::source::{Excludes, Rules};
use crate::steps::archive::OnDisk;
use crate::steps::cleanup::Keep;

#[derive(Clone)]
pub struct Job {
    pub name: String,
    pub source: PathBuf,
    pub repository: Repository,
    /// Never empty.
    pub steps: Vec<Step>,
    pub schedule: Option<Schedule>,
    pub watch: Option<Watch>,
    pub fast_hash: bool,
    pub rehash_after: Duration,
    pub on_disk: OnDisk,
    pub excludes: Excludes,
    pub keep: Option<Keep>,
    pub max_shrink: f64,
    pub timeout: Option<Duration>,
    pub hooks: Hooks,
    pub ping: Option<SecretSource>,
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
pub struct Watch {
    pub settle: Duration,
    pub min_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Hooks {
    pub before: Option<Program>,
    pub after: Option<Program>,
    pub on_failure: Option<Program>,
}

impl Job {
    pub(super) fn validate(
        name: String,
        table: document::Job,
        repositories: &[Repository],
        base: &Base,
    ) -> Result<Self, Fault> {
        let repository = repositories.iter().find(|each| each.name == table.repository).ok_or_else(|| {
            let nearest = suggestion(&table.repository, repositories.iter().map(|each| each.name.as_str()));
            Fault::at("repository", format!("no repository has this name{nearest}"))
        })?;
        let on_disk = on_disk(&table)?;
        let keep = table.keep.map(keep).transpose()?;
        if keep.is_some() {
            let reason = "with `remove-local` a snapshot may hold a file's only copy, so none may expire";
            require(!matches!(on_disk, OnDisk::Pointers { .. }), "keep", reason)?;
        }
        let steps = table.steps.map_or(vec![Step::Archive], |steps| steps.iter().map(|step| step.0).collect());
        require(!steps.is_empty(), "steps", "a job needs at least one step")?;
        let watch = watch(table.watch);
        require(watch.is_none() || steps.contains(&Step::Archive), "watch", "`steps` must include \"archive\"")?;
        let timeout = table.timeout.map(|Text(time)| time);
        require(timeout != Some(Duration::ZERO), "timeout", "zero leaves no time; remove the key for no limit")?;
        let source = base.path("source", &table.source)?;
        let excludes = Excludes::new(&Rules {
            patterns: &table.exclude.unwrap_or_default(),
            source_paths: &[source.clone(), resolved(&source)],
            home: home().as_deref(),
            default_list: table.default_excludes.unwrap_or(true),
            one_file_system: table.one_file_system.unwrap_or(false),
        });
        let program = |key, argv: Option<Vec<String>>| argv.map(|argv| base.program(key, argv)).transpose();
        let ping = SecretSource::validate("ping", table.ping, base)?;
        if let Some(SecretSource::Literal(url)) = &ping {
            Self::ping_url(url).map_err(|error| Fault::at("ping", error))?;
        }
        Ok(Self {
            name,
            source,
            repository: repository.clone(),
            steps,
            schedule: table.schedule.map(|Text(schedule)| schedule),
            watch,
            fast_hash: table.fast_hash.unwrap_or(false),
            rehash_after: table.rehash_after.map_or(Duration::from_hours(90 * 24), |Text(time)| time),
            on_disk,
            excludes: excludes.map_err(|error| Fault::at("exclude", format!("{error:#}")))?,
            keep,
            max_shrink: table.max_shrink.map_or(0.5, |Text(share)| share.0),
            timeout,
            hooks: Hooks {
                before: program("before", table.before)?,
                after: program("after", table.after)?,
                on_failure: program("on-failure", table.on_failure)?,
            },
            ping,
        })
    }

    pub fn writes_pointers(&self) -> bool {
        !matches!(self.on_disk, OnDisk::Files)
    }

    pub fn removes_files(&self) -> bool {
        matches!(self.on_disk, OnDisk::Pointers { .. })
    }

    /// Whether the patterns leave out this path below the source, or a folder above it.
    pub fn leaves_out(&self, relative: &Path, is_dir: bool) -> bool {
        let mut entries = relative.ancestors().take_while(|path| !path.as_os_str().is_empty()).enumerate();
        entries.any(|(height, path)| self.excludes.excludes(path, is_dir || height > 0))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        self.repository.secrets().chain(&self.ping)
    }

    /// Reads the value of `ping`. The error does not show it.
    pub fn ping_url(secret: &crate::store::Secret) -> anyhow::Result<url::Url> {
        url::Url::from_text(secret.expose()).map_err(anyhow::Error::msg)
    }

    pub(super) fn notices(&self) -> impl Iterator<Item = &'static str> {
        let only_archives = self.steps.iter().all(|step| *step == Step::Archive);
        let notices = [
            (
                self.keep.is_some() && !self.steps.contains(&Step::Cleanup),
                "`keep` applies only when you run `arius-run cleanup`; add \"cleanup\" to `steps` to apply it every run",
            ),
            (
                self.watch.is_some() && self.schedule.is_none() && !only_archives,
                "a change runs only the archive step; add a `schedule` for the other steps",
            ),
            (!self.source.is_dir(), "the source is not a folder at present"),
        ];
        notices.into_iter().filter_map(|(applies, notice)| applies.then_some(notice))
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Job").field("name", &self.name).finish_non_exhaustive()
    }
}

fn on_disk(table: &document::Job) -> Result<OnDisk, Fault> {
    let remove_after = table.remove_after.map_or(Duration::from_mins(10), |Text(time)| time);
    match (table.remove_local.unwrap_or(false), table.write_pointers) {
        (true, Some(false)) => Err(Fault::at("write-pointers", "`remove-local` needs pointers; remove this key")),
        (true, _) => Ok(OnDisk::Pointers { remove_after }),
        (false, Some(true)) => Ok(OnDisk::FilesAndPointers),
        (false, _) => Ok(OnDisk::Files),
    }
}

fn keep(table: document::Keep) -> Result<Keep, Fault> {
    let counts = [table.last, table.hourly, table.daily, table.weekly, table.monthly, table.yearly];
    let counts @ [last, hourly, daily, weekly, monthly, yearly] = counts.map(Option::unwrap_or_default);
    require(counts != [0; 6], "keep", "this keeps nothing; give a count, or remove the key to keep everything")?;
    Ok(Keep { last, hourly, daily, weekly, monthly, yearly })
}

fn watch(written: Option<ShortOr<document::Watch>>) -> Option<Watch> {
    let table = match written? {
        ShortOr::Short(on) => on.then(document::Watch::default)?,
        ShortOr::Table(table) => table,
    };
    Some(Watch {
        settle: table.settle.map_or(Duration::from_secs(10), |Text(time)| time),
        min_interval: table.min_interval.map_or(Duration::from_mins(5), |Text(time)| time),
    })
}
