//! Contradictions between tables.

use std::path::Path;

use super::diagnostics::{Fault, require};
use super::{Job, Manifest, Repository, SecretSource, resolved};

pub(super) fn check(manifest: &Manifest) -> Result<(), Fault> {
    manifest.jobs.iter().try_for_each(|job| {
        let checked = check_source(manifest, job)
            .and_then(|()| check_sharing(manifest, job))
            .and_then(|()| check_pointers(manifest, job))
            .and_then(|()| check_removal(manifest, job));
        checked.map_err(|fault| fault.under(&job.name).under("job"))
    })
}

fn check_source(manifest: &Manifest, job: &Job) -> Result<(), Fault> {
    let source = resolved(&job.source);
    require(source != resolved(&manifest.state_dir), "source", "it is the state folder")?;
    // A job may copy another repository's folder, but must not write into it.
    let guarded = |repository: &&Repository| job.writes_pointers() || repository.is_same_as(&job.repository);
    for repository in manifest.repositories.iter().filter(guarded) {
        let is_inside = repository.folder().is_some_and(|folder| source.starts_with(resolved(folder)));
        require(!is_inside, "source", format!("it lies in the folder of repository `{}`", repository.name))?;
    }
    Ok(())
}

fn check_sharing(manifest: &Manifest, job: &Job) -> Result<(), Fault> {
    let is_ours = |repository: &Repository| repository.is_same_as(&job.repository);
    if !manifest.repositories.iter().any(|each| each.policy.shared_with_arius == Some(true) && is_ours(each)) {
        return Ok(());
    }
    require(job.keep.is_none(), "keep", "nothing is deleted from a repository with `shared-with-arius`")?;
    match manifest.jobs.iter().find(|other| is_ours(&other.repository)) {
        Some(first) if first.name != job.name => Err(Fault::at(
            "repository",
            format!("a repository with `shared-with-arius` takes one job, and `{}` already uses it", first.name),
        )),
        _ => Ok(()),
    }
}

fn check_pointers(manifest: &Manifest, job: &Job) -> Result<(), Fault> {
    if !job.writes_pointers() {
        return Ok(());
    }
    let overlaps = |other: &Job| reads(job, &other.source, true) || reads(other, &job.source, true);
    match manifest.jobs.iter().find(|other| !other.repository.is_same_as(&job.repository) && overlaps(other)) {
        Some(other) => Err(Fault::at(
            if job.removes_files() { "remove-local" } else { "write-pointers" },
            format!(
                "job `{}` reads the same files into another repository, where these pointers would mean nothing",
                other.name
            ),
        )),
        None => Ok(()),
    }
}

/// Removing the manifest or a passphrase would lock the key inside the safe.
fn check_removal(manifest: &Manifest, job: &Job) -> Result<(), Fault> {
    if !job.removes_files() {
        return Ok(());
    }
    let secrets = manifest.repositories.iter().flat_map(Repository::secrets);
    let secret_files = secrets.chain(manifest.jobs.iter().flat_map(|job| &job.ping)).filter_map(SecretSource::file);
    secret_files.chain([manifest.path.as_path()]).try_for_each(|path| {
        let message = format!("it would remove {}; move that file out of the source, or exclude it", path.display());
        require(!reads(job, path, false), "remove-local", message)
    })
}

fn reads(job: &Job, path: &Path, is_dir: bool) -> bool {
    resolved(path).strip_prefix(resolved(&job.source)).is_ok_and(|relative| !job.leaves_out(relative, is_dir))
}
