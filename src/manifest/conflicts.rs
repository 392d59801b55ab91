//! Finds contradictions between tables that are each valid on their own.

use std::path::Path;

use super::error::{FieldError, require};
use super::{Job, Manifest, SecretSource, resolved};
use crate::source::SourceFolder;

pub(super) fn check(manifest: &Manifest) -> Result<(), FieldError> {
    for job in &manifest.jobs {
        check_job(manifest, job).map_err(|error| error.under(&job.name).under("job"))?;
    }
    Ok(())
}

fn check_job(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    for folder in job.sources.folders() {
        check_source(manifest, job, folder).map_err(|error| at_source(folder, error))?;
    }
    check_sharing(manifest, job)?;
    if job.writes_pointers() {
        check_pointers(manifest, job)?;
    }
    if job.removes_files() {
        check_removal(manifest, job)?;
    }
    Ok(())
}

fn at_source(folder: &SourceFolder, error: FieldError) -> FieldError {
    if folder.top.is_root() { error.under("source") } else { error.under(&folder.top.display()).under("source") }
}

fn check_source(manifest: &Manifest, job: &Job, folder: &SourceFolder) -> Result<(), FieldError> {
    let source = resolved(&folder.path);
    if source == resolved(&manifest.state_dir) {
        return Err(FieldError::new("it is the state folder"));
    }
    if job.writes_pointers() {
        let mut others = job.sources.folders().iter().filter(|other| other.top != folder.top);
        if let Some(outer) = others.find(|other| folder_reads(job, other, &source, true)) {
            return Err(FieldError::new(format!(
                "it lies in the source `{}`, so each file would get its pointer twice; exclude it there",
                outer.top.display()
            )));
        }
    }
    for repository in &manifest.repositories {
        // A job may copy another repository's folder, but must not write into it.
        if !job.writes_pointers() && !job.lists(repository) {
            continue;
        }
        if repository.folder().is_some_and(|folder| source.starts_with(resolved(folder))) {
            return Err(FieldError::new(format!("it lies in the folder of repository `{}`", repository.name)));
        }
    }
    Ok(())
}

fn check_sharing(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    for repository in &manifest.repositories {
        if repository.policy.shared_with_arius != Some(true) || !job.lists(repository) {
            continue;
        }
        let reason = "a command's output is stored in pieces, which a repository with `shared-with-arius` cannot hold; \
                  give this job another repository, or have a `before` hook write the output to a file";
        require(job.sources.commands().is_empty(), "source", reason)?;
        require(job.keep.is_none(), "keep", "nothing is deleted from a repository with `shared-with-arius`")?;
        if let Some(first) = manifest.jobs.iter().find(|other| other.lists(repository))
            && first.name != job.name
        {
            let message =
                format!("a repository with `shared-with-arius` takes one job, and `{}` already uses it", first.name);
            return Err(FieldError::at("repository", message));
        }
    }
    Ok(())
}

fn check_pointers(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    let encrypted = job.repositories.iter().filter(|repository| repository.passphrase.is_some()).count();
    let message = "a job that writes pointers needs one key in all its repositories, so encrypt all of them or none";
    require(encrypted == 0 || encrypted == job.repositories.len(), "repository", message)?;
    for other in &manifest.jobs {
        if other.repositories.iter().all(|repository| job.lists(repository)) {
            continue;
        }
        if reads_a_source_of(job, other) || reads_a_source_of(other, job) {
            let key = if job.removes_files() { "remove-local" } else { "write-pointers" };
            let message = format!(
                "job `{}` reads the same files into another repository, where these pointers would mean nothing",
                other.name
            );
            return Err(FieldError::at(key, message));
        }
    }
    Ok(())
}

/// If the job removed the manifest or a passphrase, the only copy would be in the archive that it is needed to open.
fn check_removal(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    let mut needed: Vec<&Path> = manifest.secrets().filter_map(SecretSource::file).collect();
    needed.push(&manifest.path);
    for path in needed {
        let message = format!("it would remove {}; move that file out of the source, or exclude it", path.display());
        require(!reads(job, path, false), "remove-local", message)?;
    }
    Ok(())
}

fn reads_a_source_of(job: &Job, other: &Job) -> bool {
    other.sources.paths().any(|source| reads(job, source, true))
}

/// Whether `path` lies in a source of the job, and is not excluded.
fn reads(job: &Job, path: &Path, is_dir: bool) -> bool {
    job.sources.folders().iter().any(|folder| folder_reads(job, folder, path, is_dir))
}

fn folder_reads(job: &Job, folder: &SourceFolder, path: &Path, is_dir: bool) -> bool {
    match resolved(path).strip_prefix(resolved(&folder.path)) {
        Ok(relative) => !job.leaves_out(&folder.place_of(relative), is_dir),
        Err(_) => false,
    }
}
