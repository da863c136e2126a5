//! A pool's background work that waits. It is only in memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;
use udepot_types::sync::Mutex;

use crate::{Error, Result};

const MAX_BYTES: usize = 32 << 20;
/// What a job takes beside its key and request.
const OVERHEAD_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Job {
    pub(crate) plugin: Arc<str>,
    pub(crate) key: Vec<u8>,
    pub(crate) request: Vec<u8>,
}

impl Job {
    pub(crate) fn bytes(&self) -> usize {
        self.key.len() + self.request.len() + OVERHEAD_BYTES
    }
}

#[derive(Default)]
struct Jobs {
    by_time: BTreeSet<(Instant, Arc<Job>)>,
    times: HashMap<Arc<Job>, Instant>,
    bytes: usize,
    /// The names of the pool's layers.
    plugins: Vec<Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Queue {
    jobs: Mutex<Jobs>,
    changed: Notify,
}

impl Queue {
    /// Fails unless there is room for these. Runs that commit together can pass the limit a little.
    pub(crate) fn check_room(&self, new: &[(Instant, Job)]) -> Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        let jobs = self.jobs.lock();
        let new = new.iter().filter(|(_, job)| !jobs.times.contains_key(job));
        let more: usize = new.map(|(_, job)| job.bytes()).sum();
        if more > 0 && jobs.bytes + more > MAX_BYTES {
            return Err(Error::Overloaded {
                cause: "the pool has too much background work waiting",
            });
        }
        Ok(())
    }

    /// Drops the jobs of all but these layers. One that has replaced another has an equal name, and
    /// not the same.
    pub(crate) fn serve_only(&self, plugins: Vec<Arc<str>>) {
        let jobs = &mut *self.jobs.lock();
        let stays = |job: &Job| plugins.iter().any(|name| Arc::ptr_eq(name, &job.plugin));
        jobs.times.retain(|job, _| stays(job));
        jobs.by_time.retain(|(_, job)| stays(job));
        jobs.bytes = jobs.times.keys().map(|job| job.bytes()).sum();
        jobs.plugins = plugins;
    }

    pub(crate) fn clear(&self) {
        let jobs = &mut *self.jobs.lock();
        *jobs = Jobs { plugins: std::mem::take(&mut jobs.plugins), ..Jobs::default() };
    }

    /// A run that outlasts its layer leaves its jobs to the one that has replaced it, if any.
    pub(crate) fn add(&self, new: impl IntoIterator<Item = (Instant, Job)>) {
        let mut locked = None;
        for (due, job) in new {
            let jobs = locked.get_or_insert_with(|| self.jobs.lock());
            let Some(plugin) = jobs.plugins.iter().find(|name| **name == job.plugin) else {
                continue;
            };
            let job = Arc::new(Job { plugin: plugin.clone(), ..job });
            match jobs.times.get(&job) {
                Some(&old) if old <= due => continue,
                Some(&old) => _ = jobs.by_time.remove(&(old, job.clone())),
                None => jobs.bytes += job.bytes(),
            }
            jobs.times.remove(&job);
            jobs.times.insert(job.clone(), due);
            jobs.by_time.insert((due, job));
            self.changed.notify_one();
        }
    }

    /// Waits for a job to fall due.
    pub(crate) async fn next(&self) -> Arc<Job> {
        loop {
            let due = {
                let jobs = &mut *self.jobs.lock();
                let due = jobs.by_time.first().map(|(due, _)| *due);
                if due.is_some_and(|due| due <= Instant::now()) {
                    let (_, job) = jobs.by_time.pop_first().expect("just seen");
                    jobs.times.remove(&job);
                    jobs.bytes -= job.bytes();
                    return job;
                }
                due
            };
            match due {
                Some(due) => {
                    drop(tokio::time::timeout_at(due.into(), self.changed.notified()).await)
                }
                None => self.changed.notified().await,
            }
        }
    }
}

#[tokio::test]
async fn a_job_waits_once_and_for_the_earliest_of_its_times() {
    let (queue, now) = (Queue::default(), Instant::now());
    queue.serve_only(vec!["p".into()]);
    let job = |key: u8, bytes| Job { plugin: "p".into(), key: vec![key], request: vec![0; bytes] };
    let later = |ms| now + std::time::Duration::from_millis(ms);
    for (ms, key) in [(3_600_000, 1), (5, 2), (2, 1), (9, 1), (7, 3)] {
        queue.add([(later(ms), job(key, 0))]);
    }
    for key in [1, 2, 3] {
        assert_eq!(queue.next().await.key, [key]);
    }
    assert!(Instant::now() >= later(7) && queue.jobs.lock().bytes == 0);

    queue.add([(now, job(1, MAX_BYTES))]);
    assert!(queue.check_room(&[(now, job(1, MAX_BYTES))]).is_ok());
    assert!(queue.check_room(&[(now, job(2, 0))]).is_err());
}
