//! The hardening that a unit's jobs allow.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Options;
use super::syntax::quoted;
use crate::manifest::{Job, Manifest, RepositorySpec, SecretSource, resolved};
use crate::platform;
use crate::store::Login;

/// These need no privilege, and change nothing that a scan can see.
const FILTERS: [&str; 8] = [
    "NoNewPrivileges=yes",
    "LockPersonality=yes",
    "MemoryDenyWriteExecute=yes",
    "RestrictNamespaces=yes",
    "RestrictRealtime=yes",
    "SystemCallArchitectures=native",
    "SystemCallFilter=@system-service",
    "SystemCallErrorNumber=EPERM",
];
const MOUNTS: [&str; 6] = [
    "ProtectSystem=strict",
    "PrivateDevices=yes",
    "ProtectControlGroups=yes",
    "ProtectKernelLogs=yes",
    "ProtectKernelModules=yes",
    "ProtectKernelTunables=yes",
];
/// `MOUNTS` and `PrivateTmp` hide or replace what is in these.
const MASKED: [&str; 5] = ["/dev", "/proc", "/sys", "/usr/lib/modules", "/lib/modules"];
/// The confinement makes mount points of these.
const HOME_FOLDERS: [&str; 3] = ["/home", "/root", "/run/user"];
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];

pub(super) fn needs_network(manifest: &Manifest, jobs: &[&Job]) -> bool {
    manifest.web.is_some() || jobs.iter().any(|job| uses_network(job))
}

fn uses_network(job: &Job) -> bool {
    let has_remote_store = job.repositories.iter().any(|repository| repository.folder().is_none());
    has_remote_store || job.ping.is_some() || runs_other_programs(job)
}

pub(super) fn lines(manifest: &Manifest, jobs: &[&Job], options: &Options) -> Result<Vec<String>> {
    let has_password_command = matches!(manifest.web_password(), Some(SecretSource::Command(_)));
    if has_password_command || jobs.iter().any(|job| runs_other_programs(job)) {
        return Ok(vec!["# Not confined: the job runs other programs, whose needs are unknown.".into()]);
    }
    let mut lines = Vec::from(FILTERS.map(String::from));
    if needs_network(manifest, jobs) {
        lines.push("RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK".into());
    } else {
        lines.push("RestrictAddressFamilies=AF_UNIX".into());
    }
    // A user's manager can mount only in a user namespace, where every other owner would be archived as nobody.
    if !options.user {
        lines.extend(file_system_lines(manifest, jobs, options)?);
    }
    Ok(lines)
}

/// The settings that make the file system read-only, or none if they would change what a job sees.
fn file_system_lines(manifest: &Manifest, jobs: &[&Job], options: &Options) -> Result<Vec<String>> {
    let used = used_paths(manifest, jobs, options);
    let scans_a_home = HOME_FOLDERS.iter().any(|home| is_scanned(manifest, jobs, Path::new(home)));
    if overlaps(&used, &MASKED) || scans_a_home {
        return Ok(Vec::new());
    }
    let shares_temporary = overlaps(&used, &TEMPORARY);
    let mut needed = writable_paths(manifest, jobs);
    if shares_temporary {
        needed.extend(TEMPORARY.map(PathBuf::from));
    }
    let Some(writable) = outside_sources(manifest, jobs, &needed) else { return Ok(Vec::new()) };

    let mut lines = Vec::from(MOUNTS.map(String::from));
    lines.extend(protect_homes(&writable));
    if !shares_temporary {
        lines.push("PrivateTmp=yes".into());
    }
    for path in &writable {
        if path.ancestors().skip(1).any(|above| writable.contains(above)) {
            continue;
        }
        // The dash lets the path be missing, which is then for the job to report.
        let mut optional = OsString::from("-");
        optional.push(path);
        lines.push(format!("ReadWritePaths={}", quoted(optional)?));
    }
    Ok(lines)
}

/// Replaces each path in a source with the folder above that source. Returns `None` if that would be the root.
///
/// Each writable path becomes a mount point. A snapshot records the mount points in its source, and a later run from
/// a shell would be refused for having lost one.
fn outside_sources(manifest: &Manifest, jobs: &[&Job], paths: &BTreeSet<PathBuf>) -> Option<BTreeSet<PathBuf>> {
    let mut outside = BTreeSet::new();
    for path in paths {
        let path = resolved(path);
        let folder = path.ancestors().find(|folder| !is_scanned(manifest, jobs, folder))?;
        if folder == Path::new("/") {
            return None;
        }
        outside.insert(folder.to_path_buf());
    }
    Some(outside)
}

/// `ProtectHome` would overrule a writable path that is the same as one of its own.
fn protect_homes(writable: &BTreeSet<PathBuf>) -> Vec<String> {
    let mut protected = HOME_FOLDERS.to_vec();
    protected.retain(|home| !writable.contains(Path::new(home)));
    if protected.len() == HOME_FOLDERS.len() {
        return vec!["ProtectHome=read-only".into()];
    }
    protected.iter().map(|home| format!("ReadOnlyPaths=-{home}")).collect()
}

fn is_scanned(manifest: &Manifest, jobs: &[&Job], path: &Path) -> bool {
    for job in jobs {
        let is_in_own_folder = manifest.own_folders(job).iter().any(|folder| path.starts_with(resolved(folder)));
        if job.sources.paths().any(|source| path.starts_with(resolved(source))) && !is_in_own_folder {
            return true;
        }
    }
    false
}

fn runs_other_programs(job: &Job) -> bool {
    job.hooks.programs().next().is_some()
        || !job.sources.commands().is_empty()
        || job.repositories.iter().any(|repository| repository.login() == Some(Login::AzureCli))
        || job.secrets().any(|secret| matches!(secret, SecretSource::Command(_)))
}

fn used_paths(manifest: &Manifest, jobs: &[&Job], options: &Options) -> Vec<PathBuf> {
    let mut paths: Vec<&Path> = vec![&manifest.path, &manifest.state_dir, &options.executable];
    paths.extend(manifest.metrics_file.as_deref());
    paths.extend(manifest.restore_to());
    paths.extend(manifest.web_password().and_then(SecretSource::file));
    for job in jobs {
        paths.extend(job.sources.paths());
        paths.extend(job.repositories.iter().filter_map(RepositorySpec::folder));
        paths.extend(job.secrets().filter_map(SecretSource::file));
    }
    paths.into_iter().map(resolved).collect()
}

/// Whether any of the paths lies in one of the folders, or holds one.
fn overlaps(paths: &[PathBuf], folders: &[&str]) -> bool {
    for folder in folders {
        let folder = Path::new(folder);
        if paths.iter().any(|path| path.starts_with(folder) || folder.starts_with(path)) {
            return true;
        }
    }
    false
}

/// The folders that the jobs write in.
///
/// systemd mounts each writable path again for the service. If that path lies inside a disk, `umount` succeeds
/// while the service keeps the disk and goes on writing. So wherever a disk may be, its top folder is used instead.
fn writable_paths(manifest: &Manifest, jobs: &[&Job]) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::from_iter(manifest.restore_to().map(top_folder));
    // The pages restore into every source, and edit the manifest.
    let has_pages = manifest.web.is_some();
    for job in jobs {
        if job.writes_pointers() || has_pages {
            paths.extend(job.sources.paths().map(top_folder));
        }
        for folder in job.repositories.iter().filter_map(RepositorySpec::folder) {
            // A folder that is yet to be made needs the one above it.
            let needed = if folder.is_dir() { folder } else { folder.parent().unwrap_or(folder) };
            paths.insert(top_folder(needed));
        }
    }
    let state = manifest.state_dir.ancestors().find(|folder| folder.is_dir());
    let metrics = manifest.metrics_file.as_deref().and_then(Path::parent);
    let manifest_file = resolved(&manifest.path);
    let manifest_folder = manifest_file.parent().filter(|_| has_pages);
    for folder in state.into_iter().chain(metrics).chain(manifest_folder) {
        let folder = resolved(folder);
        let stays_mounted =
            folder.starts_with("/var/lib") || platform::process::mount_point_of(&folder) == Path::new("/");
        paths.insert(if stays_mounted { folder } else { top_folder(&folder) });
    }
    paths
}

/// `/mnt` for `/mnt/usb/vault`.
fn top_folder(path: &Path) -> PathBuf {
    resolved(path).components().take(2).collect()
}
