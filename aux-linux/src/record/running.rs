//! What perf must be told of the kernel and the tasks that were there before us.

use std::path::PathBuf;

use aux_base::mention::BUNDLE;
use aux_core::AttrFlags;
use aux_drain::{Drain, Events, Source};
use aux_host::KernelImage;
use aux_perfdata::procfs;
use aux_perfdata::sideband::{Sideband, Trailer};
use aux_perfdata::sink::Sink;

use super::Recorder;
use super::recording::Notices;
use super::setup::Prepared;
use crate::Result;
use crate::capture::{OpenEvents, Target};

pub(super) fn describe(
    recorder: &Recorder,
    prepared: &Prepared,
    drain: &mut Drain<OpenEvents, impl Sink>,
    notices: &mut Notices,
) -> Result<()> {
    if recorder.target != Target::Command {
        // First, so that nothing falls between `/proc` and the kernel's own records.
        (0..drain.source.pair_count())
            .try_for_each(|pair| drain.source.switch(pair, Events::Sideband, true))?;
    }
    let request = &drain.source.request;
    let (out, attr) = (&mut Vec::new(), &request.describing_attr());
    let mut records = Sideband {
        out,
        attr,
        trailer: Trailer::default(),
    };
    if request.any(|attr| !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL))
        && !procfs::describe_kernel(&mut records)
    {
        notices
            .tell("kptr_restrict hides the kernel's addresses, so perf cannot decode kernel trace");
    }
    #[cfg(feature = "events")]
    (prepared.programs.iter()).for_each(|programs| programs.describe(&mut records));
    prepared.subjects.describe(&mut records);
    drain.copier.sink.foresee(out);
    drain.copier.write_records(out);
    if !drain.source.is_fully_attached {
        drain.note_unattached();
    }
    Ok(())
}

/// Saves the kernel's image in `folders`. That takes a while, in which sideband still comes.
pub(super) fn save_image(
    folders: &[PathBuf],
    image: Option<KernelImage>,
    drain: &mut Drain<OpenEvents, impl Sink>,
    notices: &mut Notices,
) -> Result<()> {
    if folders.is_empty() {
        return Ok(());
    }
    let (is_required, mut swept) = (image.is_some(), Ok(()));
    let mut sweep = || {
        swept = std::mem::replace(&mut swept, Ok(())).and_then(|()| drain.sweep());
        drain.copier.sink.hand_over();
    };
    let saved = (image.map_or_else(KernelImage::open, Ok)).and_then(|image| {
        folders
            .iter()
            .try_for_each(|folder| image.save(folder, &mut sweep))
    });
    swept?;
    match saved {
        Err(error) if !is_required => {
            notices.tell(format!(
                "{BUNDLE} lacks the kernel's code, which perf needs to decode it: {error}"
            ));
            Ok(())
        }
        saved => saved,
    }
}
