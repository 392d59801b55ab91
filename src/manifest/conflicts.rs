//! Finds contradictions between tables that are each valid on their own.

use std::path::Path;

use super::error::{FieldError, require};
use super::{Job, Manifest, SecretSource, resolved};

pub(super) fn check(manifest: &Manifest) -> Result<(), FieldError> {
    for job in &manifest.jobs {
        check_job(manifest, job).map_err(|error| error.under(&job.name).under("job"))?;
    }
    Ok(())
}

fn check_job(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    check_source(manifest, job)?;
    check_sharing(manifest, job)?;
    if job.writes_pointers() {
        check_pointers(manifest, job)?;
    }
    if job.removes_files() {
        check_removal(manifest, job)?;
    }
    Ok(())
}

fn check_source(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    let source = resolved(&job.source);
    require(source != resolved(&manifest.state_dir), "source", "it is the state folder")?;
    for repository in &manifest.repositories {
        // A job may copy another repository's folder, but must not write into it.
        if !job.writes_pointers() && !job.lists(repository) {
            continue;
        }
        let is_inside = repository.folder().is_some_and(|folder| source.starts_with(resolved(folder)));
        require(!is_inside, "source", format!("it lies in the folder of repository `{}`", repository.name))?;
    }
    Ok(())
}

fn check_sharing(manifest: &Manifest, job: &Job) -> Result<(), FieldError> {
    for repository in &manifest.repositories {
        if repository.policy.shared_with_arius != Some(true) || !job.lists(repository) {
            continue;
        }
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
    for other in &manifest.jobs {
        if other.repositories.iter().all(|repository| job.lists(repository)) {
            continue;
        }
        if reads(job, &other.source, true) || reads(other, &job.source, true) {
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

/// Whether `path` lies in the job's source, and is not excluded.
fn reads(job: &Job, path: &Path, is_dir: bool) -> bool {
    match resolved(path).strip_prefix(resolved(&job.source)) {
        Ok(relative) => !job.leaves_out(relative, is_dir),
        Err(_) => false,
    }
}
