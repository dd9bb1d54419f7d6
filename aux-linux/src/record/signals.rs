//! The signals that a recording takes for its own, and gives back.

use super::Options;
use crate::Result;
use crate::endings::Endings;
use crate::sys::signal::{Inheritance, Signals, is_ignored};
use aux_base::Context;

/// What a terminal sends a job, which under `--lossless` is in two process groups.
const JOB_CONTROL: [i32; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGWINCH];

/// Each field restores the mask from before it, so they are dropped in the reverse of their making.
pub(crate) struct Caught {
    pub others: Signals,
    pub endings: Endings,
    pub inheritance: Inheritance,
}

impl Caught {
    pub fn catch(options: &Options) -> Result<Self> {
        let mut endings = vec![libc::SIGINT, libc::SIGTERM];
        // As under nohup.
        endings.extend((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP));
        let mut others = vec![libc::SIGCHLD, libc::SIGPIPE, libc::SIGXFSZ];
        if options.owns_process {
            endings.push(libc::SIGQUIT);
            others.push(libc::SIGUSR2);
        }
        if options.lossless {
            others.extend(JOB_CONTROL);
        }
        let inheritance = Inheritance::note();
        let endings = Endings::new(Signals::catch(&endings).context("catch signals")?);
        let others = Signals::catch(&others).context("catch signals")?;
        Ok(Self {
            others,
            endings,
            inheritance,
        })
    }
}
