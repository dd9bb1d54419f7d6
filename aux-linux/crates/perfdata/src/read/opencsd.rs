//! Describes CoreSight trace in Arm's snapshot format, which OpenCSD's tools open.
//!
//! The format ties each tracer to one buffer, but with a shared sink any ring can
//! hold any tracer's frames. So each ring gets a snapshot, and they share the devices.
//! Only numbers from the recording reach these files.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::RingId;
use super::extract::write_new;
use crate::header::{CoreSight, Model, Tracer};
use crate::privacy::PRIVATE_FOLDER;
use aux_base::Context;
use aux_base::Result;

const DEVICES: &str = "devices";

fn create_folder(path: &Path) -> Result<()> {
    DirBuilder::new()
        .mode(PRIVATE_FOLDER)
        .create(path)
        .context(format_args!("create {path:?}"))
}

/// Writes a core and a tracer for each CPU.
pub(super) fn devices(folder: &Path, etm: &CoreSight) -> Result<()> {
    let folder = folder.join(DEVICES);
    create_folder(&folder)?;
    for (cpu, tracer) in &etm.tracers {
        let (core, protocol) = types(tracer);
        let text = format!("[device]\nname=cpu{cpu}\nclass=core\ntype={core}\n\n[regs]\n");
        write_new(&folder.join(format!("cpu{cpu}.ini")), &text)?;

        let mut text =
            format!("[device]\nname=etm{cpu}\nclass=trace_source\ntype={protocol}\n\n[regs]\n");
        for (name, &value) in tracer.model.registers().iter().zip(&tracer.registers) {
            text += &format!("{name}={:#010x}\n", value as u32);
        }
        write_new(&folder.join(format!("etm{cpu}.ini")), &text)?;
    }
    Ok(())
}

/// OpenCSD's names for the core and the protocol.
fn types(tracer: &Tracer) -> (&'static str, &'static str) {
    /// In bits 8-11 of ETMIDR.
    const PTM_ARCHITECTURE: u64 = 3;
    match (tracer.model, &tracer.registers[..]) {
        (Model::Etm3, [.., etmidr]) if etmidr >> 8 & 0xf == PTM_ARCHITECTURE => {
            ("ARMv7-A", "PTM1.1")
        }
        (Model::Etm3, _) => ("ARMv7-A", "ETM3.5"),
        (Model::Etm4, _) => ("ARMv8-A", "ETM4"),
        (Model::Ete, _) => ("ARM-AA64", "ETE"),
    }
}

/// Writes the snapshot of the trace in `file`, and returns its folder's name.
pub(super) fn snapshot(
    folder: &Path,
    etm: &CoreSight,
    ring: RingId,
    file: &str,
    raw: bool,
) -> Result<String> {
    let (mut devices, mut buffers, mut cores) = (String::new(), String::new(), String::new());
    for (index, cpu) in etm.sources(ring.cpu(), !raw).into_iter().enumerate() {
        devices += &format!("device{}=../{DEVICES}/cpu{cpu}.ini\n", 2 * index);
        devices += &format!("device{}=../{DEVICES}/etm{cpu}.ini\n", 2 * index + 1);
        buffers += &format!("etm{cpu}={ring}\n");
        cores += &format!("cpu{cpu}=etm{cpu}\n");
    }
    let format = if raw { "source_data" } else { "coresight" };
    let snapshot = format!(
        "[snapshot]\nversion=1.0\n\n[device_list]\n{devices}\n[trace]\nmetadata=trace.ini\n"
    );
    let trace = format!(
        "[trace_buffers]\nbuffers=buffer0\n\n\
         [buffer0]\nname={ring}\nfile=../{file}\nformat={format}\n\n\
         [source_buffers]\n{buffers}\n[core_trace_sources]\n{cores}"
    );
    let name = format!("{ring}.snapshot");
    let folder = folder.join(&name);
    create_folder(&folder)?;
    write_new(&folder.join("snapshot.ini"), &snapshot)?;
    write_new(&folder.join("trace.ini"), &trace)?;
    Ok(name)
}
