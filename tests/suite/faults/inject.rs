//! Runs one step under one kind of fault, and says which faults really fired.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::disks::Disk;
use super::world::{Step, World};
use crate::support::proxy::{Fault, Operation, Proxy};
use crate::support::sandbox::RunOutput;

const HANG: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Kill,
    /// 500, 503, resets, cut bodies, lost responses and empty pages.
    Transient,
    Stalls,
    LostLease,
    Full(Disk),
    Rival,
}

/// Learns how long each step takes, in time or in requests, so that faults fall all over it.
#[derive(Default)]
pub struct FaultInjector {
    seconds: BTreeMap<Step, f64>,
    requests: BTreeMap<Step, f64>,
}

impl FaultInjector {
    pub fn inject(&mut self, world: &mut World, step: Step, kind: Kind) -> Vec<String> {
        let mut command = world.command(step, "plan.toml");
        let seed = world.random.u64(..);
        let share = world.random.f64();
        let proxy = world.remote.as_ref().map(|(_, proxy)| proxy);
        if let Some(proxy) = proxy {
            proxy.forget_requests();
        }
        let requests = self.requests.entry(step).or_insert(25.0);
        let own = match (kind, proxy) {
            (Kind::Kill, None) => {
                let seconds = self.seconds.entry(step).or_insert(0.03);
                let mut child = spawn(&mut command);
                // Before the folder appears there is only Argon2.
                while !world.vault().exists() && child.try_wait().unwrap().is_none() {
                    sleep(Duration::from_micros(200));
                }
                sleep(Duration::from_secs_f64(*seconds * share));
                adapt(seconds, kill(child)).then(|| "kill -9".into())
            }
            (Kind::Kill, Some(proxy)) => {
                let child = spawn_until_request(&mut command, proxy, (*requests * share) as usize);
                sleep(Duration::from_micros(seed % 3000));
                adapt(requests, kill(child)).then(|| "kill -9".into())
            }
            (Kind::Transient, Some(proxy)) => {
                proxy.at_random(seed, 0.15, Fault::TRANSIENT);
                finish(spawn(&mut command)).ok();
                None
            }
            (Kind::Stalls, Some(proxy)) => {
                proxy.at_random(seed, 0.08, &[Fault::Stall, Fault::StallBody]);
                finish(spawn(command.env("ARIUS_RUN_PATIENCE", "500ms")));
                None
            }
            (Kind::LostLease, Some(proxy)) => {
                let fault = if seed.is_multiple_of(2) { Fault::BreakLease } else { Fault::StealLease };
                once_locked(proxy, (*requests * share * 0.7) as usize, fault);
                let ran = finish(spawn(&mut command));
                let was_lost = proxy.requests().iter().any(|seen| seen.fault.is_some());
                assert_eq!(ran.code == Some(0), !was_lost, "{ran:#?}");
                None
            }
            (Kind::Full(disk), _) => {
                world.disk(disk).leave_free((share * share * 40.0) as u64);
                let ran = finish(spawn(&mut command));
                world.disk(disk).make_room();
                let said = format!("{}{}", ran.stdout, ran.stderr);
                let was_full = ["No space left", "is full"].iter().any(|words| said.contains(words));
                assert!(was_full || ran.code == Some(0), "the cause is not named: {ran:#?}");
                was_full.then(|| format!("full {}", disk.folder()))
            }
            (Kind::Rival, _) => {
                // The rival is a cleanup half the time, but not where that could rightly fail or spoil the step: there is
                // no repository before Create, the index is damaged before Repair, and Undo needs the trash as it is.
                let alike = matches!(step, Step::Create | Step::Repair | Step::Undo) || seed.is_multiple_of(2);
                let other = if alike { step } else { Step::Cleanup };
                let rival = spawn(&mut world.command(other, "rival.toml"));
                let own = spawn(&mut command);
                let rival = finish(rival);
                let own = finish(own);
                assert!(matches!(rival.code, Some(0 | 75)), "{rival:#?}");
                let met_the_lock = own.ok().stderr.contains("waiting up to") || rival.code == Some(75);
                met_the_lock.then(|| "two writers".into())
            }
            (_, None) => unreachable!("{kind:?} needs the proxy"),
        };
        let mut fired = Vec::from_iter(own);
        if let Some((container, proxy)) = &world.remote {
            proxy.heal();
            fired.extend(proxy.requests().iter().filter_map(|seen| seen.fault).map(|fault| format!("{fault:?}")));
            // This stands for the 30 s after which an abandoned lease ends.
            container.break_lease();
        }
        fired
    }
}

/// Widens or narrows the range in which kills fall, so that about four in five hit. Returns `hit`.
fn adapt(range: &mut f64, hit: bool) -> bool {
    *range *= if hit { 1.08 } else { 0.75 };
    hit
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Returns once so many requests have passed, or the process has ended.
pub fn spawn_until_request(command: &mut Command, proxy: &Proxy, mut count: usize) -> Child {
    let (reached, wait) = mpsc::channel();
    proxy.inject(move |_| {
        if count == 0 {
            let _ = reached.send(());
        } else {
            count -= 1;
        }
        None
    });
    let mut child = spawn(command);
    while wait.recv_timeout(Duration::from_millis(20)).is_err() && child.try_wait().unwrap().is_none() {}
    child
}

/// Hits the request that follows the taking of the lock and `skipped` others.
fn once_locked(proxy: &Proxy, skipped: usize, fault: Fault) {
    let mut since_lock = None;
    proxy.inject(move |seen| {
        if seen.is_about_lock() {
            // This is the last request of taking the lock, on Azure and on S3.
            if since_lock.is_none() && matches!(seen.operation, Operation::SetMetadata | Operation::List) {
                since_lock = Some(0);
            }
            return None;
        }
        let count = since_lock.as_mut()?;
        *count += 1;
        (*count == skipped + 1).then_some(fault)
    });
}

/// Returns whether the signal is what ended the process.
fn kill(mut child: Child) -> bool {
    child.kill().unwrap();
    let ran = RunOutput::from(child.wait_with_output().unwrap());
    assert!(matches!(ran.code, None | Some(0)), "{ran:#?}");
    ran.code.is_none()
}

/// Waits for an end that is neither a panic nor a hang.
pub fn finish(mut child: Child) -> RunOutput {
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() && start.elapsed() < HANG {
        sleep(Duration::from_millis(5));
    }
    child.kill().unwrap();
    let ran = RunOutput::from(child.wait_with_output().unwrap());
    assert!(matches!(ran.code, Some(0 | 1 | 3 | 75)) && !ran.stderr.contains("panicked"), "{ran:#?}");
    ran
}
