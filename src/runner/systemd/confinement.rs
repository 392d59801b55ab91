//! The hardening that a unit's jobs allow.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Options;
use super::syntax::quoted;
use crate::manifest::{Job, Manifest, Place, SecretSource, SignIn, resolved};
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
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];

pub(super) fn needs_network(job: &Job) -> bool {
    job.repository.folder().is_none() || job.ping.is_some() || runs_other_programs(job)
}

pub(super) fn lines(manifest: &Manifest, jobs: &[&Job], options: &Options) -> Result<Vec<String>> {
    if jobs.iter().any(|job| runs_other_programs(job)) {
        return Ok(vec!["# Not confined: the job runs other programs, whose needs are unknown.".into()]);
    }
    let mut lines = Vec::from(FILTERS.map(String::from));
    let families = if jobs.iter().any(|job| needs_network(job)) { " AF_INET AF_INET6 AF_NETLINK" } else { "" };
    lines.push(format!("RestrictAddressFamilies=AF_UNIX{families}"));

    // A user's manager can mount only in a user namespace, where every other owner would be archived as nobody.
    let used = used_paths(manifest, jobs, options);
    if options.user || overlaps(&used, &MASKED) {
        return Ok(lines);
    }
    lines.extend(MOUNTS.map(String::from));
    let mut writable = writable_paths(manifest, jobs);
    if overlaps(&used, &TEMPORARY) {
        writable.extend(TEMPORARY.map(PathBuf::from));
    } else {
        lines.push("PrivateTmp=yes".into());
    }
    for path in writable {
        // The dash lets the path be missing, which is then for the job to report.
        let optional = OsString::from_iter(["-".as_ref(), path.as_os_str()]);
        lines.push(format!("ReadWritePaths={}", quoted(optional)?));
    }
    Ok(lines)
}

fn runs_other_programs(job: &Job) -> bool {
    let has_hook = [&job.hooks.before, &job.hooks.after, &job.hooks.on_failure].iter().any(|hook| hook.is_some());
    let asks_cli =
        |place: &Place| matches!(place, Place::Azure(azure) if matches!(azure.sign_in, SignIn::Login(Login::AzureCli)));
    has_hook
        || asks_cli(&job.repository.place)
        || job.secrets().any(|secret| matches!(secret, SecretSource::Command(_)))
}

fn used_paths(manifest: &Manifest, jobs: &[&Job], options: &Options) -> Vec<PathBuf> {
    let mut paths: Vec<&Path> = vec![&manifest.path, &manifest.state_dir, &options.executable];
    paths.extend(manifest.metrics_file.as_deref());
    for job in jobs {
        paths.push(&job.source);
        paths.extend(job.repository.folder());
        paths.extend(job.secrets().filter_map(SecretSource::file));
    }
    paths.into_iter().map(resolved).collect()
}

fn overlaps(paths: &[PathBuf], folders: &[&str]) -> bool {
    paths
        .iter()
        .any(|path| folders.iter().any(|folder| path.starts_with(folder) || Path::new(folder).starts_with(path)))
}

/// A folder that is yet to be made needs the one above it.
fn writable_paths(manifest: &Manifest, jobs: &[&Job]) -> BTreeSet<PathBuf> {
    let mut paths: Vec<&Path> = manifest.state_dir.ancestors().find(|folder| folder.is_dir()).into_iter().collect();
    paths.extend(manifest.metrics_file.as_deref().and_then(Path::parent));
    for job in jobs {
        paths.extend(job.writes_pointers().then_some(job.source.as_path()));
        paths.extend(
            job.repository.folder().and_then(|folder| if folder.is_dir() { Some(folder) } else { folder.parent() }),
        );
    }
    paths.into_iter().map(Path::to_path_buf).collect()
}
