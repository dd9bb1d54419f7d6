//! Records in the kernel's form that we write ourselves.

use aux_core::record::{Comm, Mmap2, Task, kind};
use zerocopy::IntoBytes;

use super::encode::{padded, push_record};
use aux_core::{Attr, SampleType};

pub const MISC_KERNEL: u16 = 1;
pub const MISC_USER: u16 = 2;
/// On COMM: the name came from an exec. On FORK: do not copy the parent's mappings.
pub const MISC_EXEC: u16 = 1 << 13;
/// On MMAP2: it is not of code.
pub const MISC_DATA: u16 = 1 << 13;

/// Whose record it is, and when. The default, all zeros, is for what was so before the recording began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trailer {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
    /// The event's id; 0 stands for the file's first event.
    pub id: u64,
}

/// Appends records, with the trailers that `attr` asks for, to `out`.
pub struct Sideband<'a> {
    pub out: &'a mut Vec<u8>,
    pub attr: &'a Attr,
    pub trailer: Trailer,
}

impl Sideband<'_> {
    /// Appends a record with `body`, then `text`, which is empty or [`padded`]. It does
    /// not allocate if `out` has room.
    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8], text: &[u8]) {
        let Trailer {
            pid,
            tid,
            time,
            cpu,
            id,
        } = self.trailer;
        let mut words = [0_u64; 6];
        for (word, field) in words.iter_mut().zip(self.attr.trailer_fields()) {
            *word = match field {
                SampleType::TID => zerocopy::transmute!([pid, tid]),
                SampleType::CPU => zerocopy::transmute!([cpu, 0]),
                SampleType::TIME => time,
                _ => id,
            };
        }
        let trailer = &words.as_bytes()[..8 * self.attr.trailer_fields().count()];
        push_record(self.out, kind, misc, &[body, text, trailer]);
    }

    pub fn comm(&mut self, pid: u32, tid: u32, name: &[u8], by_exec: bool) {
        let misc = if by_exec { MISC_EXEC } else { 0 };
        self.record(
            kind::COMM,
            misc,
            Comm { pid, tid }.as_bytes(),
            &padded(name),
        );
    }

    /// A task that existed before the recording, and whose mappings follow.
    pub fn existing_task(&mut self, task: Task) {
        self.record(kind::FORK, MISC_EXEC, task.as_bytes(), &[]);
    }

    pub fn user_mapping(&mut self, mapping: &Mmap2, path: &[u8]) {
        let is_data = mapping.prot & libc::PROT_EXEC as u32 == 0;
        let misc = MISC_USER | if is_data { MISC_DATA } else { 0 };
        self.record(kind::MMAP2, misc, mapping.as_bytes(), &padded(path));
    }

    pub fn kernel_mapping(&mut self, addr: u64, len: u64, pgoff: u64, name: &[u8]) {
        let no_task: u64 = zerocopy::transmute!([u32::MAX, 0]);
        self.record(
            kind::MMAP,
            MISC_KERNEL,
            [no_task, addr, len, pgoff].as_bytes(),
            &padded(name),
        );
    }
}
