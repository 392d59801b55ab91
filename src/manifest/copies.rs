//! The repositories that one job fills, and how many of them must hold a file.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};

use super::error::{FieldError, require};
use super::hints::suggestion;
use super::{Job, RepositorySpec};

/// Each copy has a thread, a lock and upload buffers of its own during a run.
const MAX_COPIES: usize = 16;

/// One name, or a list of names.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub(super) enum Names {
    One(String),
    Several(Vec<String>),
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NamesVisitor)
    }
}

struct NamesVisitor;

impl<'de> Visitor<'de> for NamesVisitor {
    type Value = Names;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a name in quotes, or a list of names")
    }

    fn visit_str<E>(self, name: &str) -> Result<Names, E> {
        Ok(Names::One(name.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Names, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(names)).map(Names::Several)
    }
}

/// The repositories that a job's `repository` key names, in that order.
pub(super) fn listed_repositories(names: &Names, known: &[RepositorySpec]) -> Result<Vec<RepositorySpec>, FieldError> {
    let names = match names {
        Names::One(name) => std::slice::from_ref(name),
        Names::Several(names) => names,
    };
    require(!names.is_empty(), "repository", "name at least one repository")?;
    require(names.len() <= MAX_COPIES, "repository", format!("a job has at most {MAX_COPIES} repositories"))?;

    let mut listed: Vec<RepositorySpec> = Vec::new();
    for name in names {
        let Some(repository) = known.iter().find(|repository| repository.name == *name) else {
            let nearest = suggestion(name, known.iter().map(|repository| repository.name.as_str()));
            let which = if names.len() == 1 { "this name".to_owned() } else { format!("the name `{name}`") };
            return Err(FieldError::at("repository", format!("no repository has {which}{nearest}")));
        };
        if let Some(earlier) = listed.iter().find(|earlier| earlier.is_same_as(repository)) {
            return Err(FieldError::at("repository", listed_twice(earlier, repository)));
        }
        listed.push(repository.clone());
    }
    Ok(listed)
}

fn listed_twice(earlier: &RepositorySpec, later: &RepositorySpec) -> String {
    if earlier.name == later.name {
        return format!("`{}` is listed twice", later.name);
    }
    format!(
        "`{}` and `{}` are the same place, which would count as two copies; give each a place of its own",
        earlier.name, later.name
    )
}

pub(super) fn min_copies(written: Option<u32>, listed: usize) -> Result<usize, FieldError> {
    let Some(written) = written else { return Ok(listed) };
    let min_copies = written as usize;
    let message = format!("expected a number from 1 to {listed}, which is how many repositories the job lists");
    require((1..=listed).contains(&min_copies), "min-copies", message)?;
    Ok(min_copies)
}

impl Job {
    pub(crate) fn has_siblings(&self) -> bool {
        self.repositories.len() > 1
    }

    pub(crate) fn lists(&self, repository: &RepositorySpec) -> bool {
        self.repositories.iter().any(|listed| listed.is_same_as(repository))
    }

    /// The names of the job's repositories, with commas between them.
    pub(crate) fn repository_names(&self) -> String {
        let names: Vec<&str> = self.repositories.iter().map(|repository| repository.name.as_str()).collect();
        names.join(",")
    }

    /// The job's repositories, with those first that cost least to read. Equals stay as they are listed.
    pub(crate) fn cheapest_first(&self) -> Vec<&RepositorySpec> {
        let mut repositories = Vec::from_iter(&self.repositories);
        repositories.sort_by_key(|repository| (repository.folder().is_none(), repository.tier()));
        repositories
    }
}
