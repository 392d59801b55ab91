//! The hardening that a unit's jobs allow.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Options;
use super::syntax::quoted;
use crate::manifest::{Job, Manifest, Place, SecretSource, SignIn, resolved};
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
const HOMES: [&str; 3] = ["/home", "/root", "/run/user"];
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
    let shares_temporary = overlaps(&used, &TEMPORARY);
    let mut writable = writable_paths(manifest, jobs);
    writable.extend(TEMPORARY.iter().filter(|_| shares_temporary).map(PathBuf::from));
    // Each writable path becomes a mount point. A snapshot records those in its source, and a later run from a shell
    // would be refused for having lost one. So the folder above the source stands in.
    let is_scanned = |path: &Path| jobs.iter().any(|job| scans(manifest, job, path));
    let outside = |path: &PathBuf| resolved(path).ancestors().find(|path| !is_scanned(path)).map(Path::to_path_buf);
    let writable: Option<BTreeSet<_>> = writable.iter().map(outside).collect();
    let writable = writable.filter(|paths| !paths.contains(Path::new("/")));
    let Some(writable) = writable.filter(|_| !HOMES.iter().any(|home| is_scanned(Path::new(home)))) else {
        return Ok(lines);
    };
    lines.extend(MOUNTS.map(String::from));
    lines.extend(protect_homes(&writable));
    lines.extend((!shares_temporary).then(|| "PrivateTmp=yes".into()));
    for path in &writable {
        if path.ancestors().skip(1).any(|above| writable.contains(above)) {
            continue;
        }
        // The dash lets the path be missing, which is then for the job to report.
        let optional = OsString::from_iter(["-".as_ref(), path.as_os_str()]);
        lines.push(format!("ReadWritePaths={}", quoted(optional)?));
    }
    Ok(lines)
}

/// `ProtectHome` would overrule a writable path that is the same as one of its own.
fn protect_homes(writable: &BTreeSet<PathBuf>) -> Vec<String> {
    let mut protected = HOMES.to_vec();
    protected.retain(|home| !writable.contains(Path::new(home)));
    if protected.len() == HOMES.len() {
        return vec!["ProtectHome=read-only".into()];
    }
    protected.iter().map(|home| format!("ReadOnlyPaths=-{home}")).collect()
}

fn scans(manifest: &Manifest, job: &Job, path: &Path) -> bool {
    path.starts_with(resolved(&job.source))
        && !manifest.leave_out(job).iter().any(|ours| path.starts_with(resolved(ours)))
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

/// systemd mounts each writable path again for the service. If that path lies inside a disk, `umount` succeeds
/// while the service keeps the disk and goes on writing. So wherever a disk may be, the top folder stands in.
fn writable_paths(manifest: &Manifest, jobs: &[&Job]) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for job in jobs {
        if job.writes_pointers() {
            paths.insert(top_folder(&job.source));
        }
        if let Some(folder) = job.repository.folder() {
            // A folder that is yet to be made needs the one above it.
            let needed = if folder.is_dir() { folder } else { folder.parent().unwrap_or(folder) };
            paths.insert(top_folder(needed));
        }
    }
    let state = manifest.state_dir.ancestors().find(|folder| folder.is_dir());
    let metrics = manifest.metrics_file.as_deref().and_then(Path::parent);
    for folder in state.into_iter().chain(metrics) {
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
