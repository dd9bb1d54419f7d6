//! Room for many events.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The limit on descriptors from before we raised it, which is put back when this is dropped.
#[derive(Default)]
pub struct DescriptorLimit(Option<Rlimit>);

impl DescriptorLimit {
    /// Raises the soft limit to the hard one, unless `events` leave ample room for our other files.
    pub fn allow(&mut self, events: usize) {
        let limit = getrlimit(Resource::Nofile);
        if limit
            .current
            .is_some_and(|limit| events as u64 + 32 > limit / 2)
        {
            self.0.get_or_insert(limit);
            let _ = setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: limit.maximum,
                    ..limit
                },
            );
        }
    }
}

impl Drop for DescriptorLimit {
    fn drop(&mut self) {
        let _ = self.0.map(|limit| setrlimit(Resource::Nofile, limit));
    }
}
