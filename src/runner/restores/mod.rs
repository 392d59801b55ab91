//! Restores that go on in the background until they are done, across rehydration and across restarts.
//!
//! Such a restore is a series of attempts, each of which restores what is online. It holds no lock between them.

mod attempt;
mod order;
mod record;
mod task;

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Mutex, RwLock};

use super::OpenManifest;
use crate::clock::{Clock, Stop};
use crate::journal::Progress;
use crate::monitor::{Event, Observer, printable};
use crate::platform;
use crate::repository::Error;
pub(crate) use attempt::{needs_waiting, preview};
pub(crate) use order::{Destination, Order, new_folder_parent};
use record::RecordFolder;
pub(crate) use record::{Record, State};
use task::Task;

const MAX_ENDED: usize = 30;
const MAX_UNDER_WAY: usize = 100;

pub(crate) struct Restores {
    shared: Arc<Shared>,
    /// Oldest first.
    tasks: Mutex<Vec<RunningTask>>,
}

struct Shared {
    manifest: Arc<RwLock<Arc<OpenManifest>>>,
    folder: RecordFolder,
    clock: Clock,
    stop: Stop,
    observer: Arc<dyn Observer>,
    /// Two restores cannot write to one source at once, so those in place take turns.
    in_place: Mutex<()>,
}

struct RunningTask {
    task: Arc<Task>,
    thread: Option<JoinHandle<()>>,
}

pub(crate) struct RestoreStatus {
    pub(crate) record: Record,
    /// `None` between attempts.
    pub(crate) progress: Option<Progress>,
}

impl Restores {
    /// Takes up the restores that an earlier process left unfinished. Each attempt uses the `manifest` of its time.
    pub(crate) fn resume(
        manifest: Arc<RwLock<Arc<OpenManifest>>>,
        clock: Clock,
        stop: Stop,
        observer: Arc<dyn Observer>,
    ) -> std::io::Result<Self> {
        let folder = RecordFolder::of(&manifest.read().manifest);
        let shared = Arc::new(Shared { manifest, folder, clock, stop, observer, in_place: Mutex::default() });
        let mut tasks = Vec::new();
        for mut record in shared.folder.load(|message| shared.notice(message)) {
            record.abandon_if_replacing();
            tasks.push(RunningTask::start(&shared, record)?);
        }
        Ok(Self { shared, tasks: Mutex::new(tasks) })
    }

    /// Nothing is rehydrated without an `accepted_cost`, or for more than that. The order is durable on return.
    pub(crate) fn start(&self, order: Order, accepted_cost: Option<f64>) -> Result<(), Error> {
        let mut tasks = self.tasks.lock();
        let under_way: Vec<_> =
            tasks.iter().map(|each| each.task.record()).filter(|old| !old.state.has_ended()).collect();
        if under_way.iter().any(|old| old.order == order) {
            return Ok(());
        }
        if under_way.len() >= MAX_UNDER_WAY {
            return Err(Error::Refused(format!("{MAX_UNDER_WAY} restores are under way; wait for one to finish")));
        }
        let is_repeat = tasks.iter().any(|old| old.task.record().order.has_same_files_and_place(&order));
        if let Destination::NewFolder { name } = &order.destination {
            let open = self.shared.manifest.read().clone();
            let job = attempt::job_of(&open, &order)?;
            if !is_repeat || !order::new_folder(&open.manifest, job, name)?.exists() {
                order::create_new_folder(&open.manifest, job, name)?;
            }
        }
        let record = Record::new(hex::encode(platform::random::<12>()), order, self.shared.clock.now(), accepted_cost);
        self.shared.folder.save(&record)?;
        tasks.push(RunningTask::start(&self.shared, record)?);
        self.forget_oldest(&mut tasks);
        Ok(())
    }

    /// What has been restored stays. So does a rehydration that has been asked for, since no store takes one back.
    pub(crate) fn cancel(&self, id: &str) {
        for running in self.tasks.lock().iter().filter(|running| running.task.record().id == id) {
            running.task.cancel();
        }
    }

    /// Newest first.
    pub(crate) fn statuses(&self) -> Vec<RestoreStatus> {
        self.tasks.lock().iter().rev().map(|running| running.task.status()).collect()
    }

    /// Call it once the stop signal has fired. Each restore then clears away its unfinished files.
    pub(crate) fn join(&self) {
        for thread in self.tasks.lock().iter_mut().filter_map(|running| running.thread.take()) {
            let _ = thread.join();
        }
    }

    fn forget_oldest(&self, tasks: &mut Vec<RunningTask>) {
        let ended = tasks.iter().filter(|running| running.task.record().state.has_ended()).count();
        let surplus = tasks.extract_if(.., |running| running.task.record().state.has_ended());
        for running in surplus.take(ended.saturating_sub(MAX_ENDED)) {
            self.shared.folder.forget(&running.task.record());
        }
    }
}

impl RunningTask {
    fn start(shared: &Arc<Shared>, record: Record) -> std::io::Result<Self> {
        let has_ended = record.state.has_ended();
        let task = Arc::new(Task::new(shared.clone(), record));
        if has_ended {
            return Ok(Self { task, thread: None });
        }
        let running = task.clone();
        Ok(Self { task, thread: Some(std::thread::Builder::new().spawn(move || running.run())?) })
    }
}

impl Shared {
    fn notice(&self, message: String) {
        self.observer.observe(Event::Notice(&printable(format!("restore: {message}"))));
    }
}
