//! The signals that a recording takes for its own, and gives back.

use std::sync::Arc;

use crate::endings::Endings;
use crate::sys::signal::{Inheritance, Signals, is_ignored};
use aux_base::Context;
use aux_base::Result;

/// What a terminal sends a job, which in lossless mode is in two process groups.
const JOB_CONTROL: [i32; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGWINCH];

/// Each field restores the mask from before it, so they are dropped in the reverse of their making.
/// No other handle on `endings` may outlive this.
pub struct Caught {
    pub others: Signals,
    pub endings: Arc<Endings>,
    pub inheritance: Inheritance,
}

impl Caught {
    /// Unless `owns_process`, SIGQUIT and SIGUSR2 are another part of the program's.
    pub fn catch(owns_process: bool, job_control: bool) -> Result<Self> {
        let mut endings = vec![libc::SIGINT, libc::SIGTERM];
        // As under nohup.
        endings.extend((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP));
        let mut others = vec![libc::SIGCHLD, libc::SIGPIPE, libc::SIGXFSZ];
        if owns_process {
            endings.push(libc::SIGQUIT);
            others.push(libc::SIGUSR2);
        }
        if job_control {
            others.extend(JOB_CONTROL);
        }
        let inheritance = Inheritance::note();
        let endings = Arc::new(Endings::new(
            Signals::catch(&endings).context("catch signals")?,
        ));
        let others = Signals::catch(&others).context("catch signals")?;
        Ok(Self {
            others,
            endings,
            inheritance,
        })
    }
}
