//! What the threads of one process share, from its birth or an exec until the next.

use std::io;

use aux_base::{Context, Result};
use rustix::process::Pid;

use crate::code::Code;
use crate::filter::Placed;
use crate::stepper::Shared;

pub(super) struct Process {
    pub name: Vec<u8>,
    pub code: Code,
    pub filters: Placed,
    /// The last signal that one of its threads was given, and that thread.
    pub last_signal: Option<(i32, u32)>,
    pub has_died: bool,
}

impl Process {
    /// The process `pid` as its `thread` sees it. It has no mappings until the first refresh.
    pub fn open(pid: Pid, thread: Pid, name: Vec<u8>) -> Result<Self> {
        let code = Code::open(pid, thread)
            .context("read the command's memory, which needs a readable program")?;
        Ok(Self {
            name,
            code,
            filters: Placed::default(),
            last_signal: None,
            has_died: false,
        })
    }

    /// Reads its mappings again, and tells everyone of the new ones.
    pub fn refresh(&mut self, shared: &mut Shared) -> io::Result<()> {
        let added = match self.code.refresh() {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
            added => added?,
        };
        for mapping in &added {
            let (record, path) = (mapping.record, &mapping.path);
            (shared.tape).records((record.pid, record.pid), |out| {
                out.user_mapping(&record, path)
            });
            shared.lookout.mapped(record, path);
        }
        if !added.is_empty() {
            self.filters = shared.filters.place(&Vec::from_iter(self.code.mappings()));
        }
        Ok(())
    }
}
