//! What the kernel tells of its BPF programs.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aux_base::checked;
use rustix::io::Result;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const PROG_GET_NEXT_ID: libc::c_int = 11;
const PROG_GET_FD_BY_ID: libc::c_int = 13;
const OBJ_GET_INFO_BY_FD: libc::c_int = 15;

/// The kernel's `bpf_prog_info`, as far as it tells of compiled code.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ProgramInfo {
    kind: u32,
    pub id: u32,
    pub tag: [u8; 8],
    pub code_bytes: u32,
    bytecode_bytes: u32,
    pub code: u64,
    bytecode: u64,
    load_time: u64,
    uid: u32,
    map_count: u32,
    maps: u64,
    pub name: [u8; 16],
    device: [u64; 3],
    pub address_count: u32,
    pub len_count: u32,
    pub addresses: u64,
    pub lens: u64,
}

/// A program's compiled code, with the address and the length of each of its functions.
pub struct Program {
    pub info: ProgramInfo,
    pub code: Vec<u8>,
    pub addresses: Vec<u64>,
    pub lens: Vec<u32>,
}

/// # Safety
///
/// Each address in `request` must lead to as much writable memory as the request says.
unsafe fn bpf<const WORDS: usize>(
    command: libc::c_int,
    request: &mut [u32; WORDS],
) -> Result<libc::c_long> {
    // SAFETY: the kernel reads and writes only the request, and what the caller vouches for.
    checked(unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            request.as_mut_ptr(),
            size_of_val(request),
        )
    })
}

/// The ids of those that are loaded. Without CAP_SYS_ADMIN there are none.
pub fn program_ids() -> impl Iterator<Item = u32> {
    let next = |id: &u32| {
        let mut request = [*id, 0];
        // SAFETY: this request holds no address.
        unsafe { bpf(PROG_GET_NEXT_ID, &mut request) }
            .ok()
            .map(|_| request[1])
    };
    std::iter::successors(next(&0), next)
}

impl Program {
    pub fn read(id: u32) -> Result<Self> {
        // SAFETY: this request holds no address, and gives a descriptor that nothing else owns.
        let fd = unsafe { OwnedFd::from_raw_fd(bpf(PROG_GET_FD_BY_ID, &mut [id])? as i32) };
        let request = |info: &mut ProgramInfo| {
            let [low, high]: [u32; 2] =
                zerocopy::transmute!((&raw mut *info).expose_provenance() as u64);
            [
                fd.as_raw_fd() as u32,
                size_of::<ProgramInfo>() as u32,
                low,
                high,
            ]
        };
        let mut sizes = ProgramInfo::new_zeroed();
        // SAFETY: the request leads to `sizes`, which asks for no array.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request(&mut sizes)) }?;
        let mut code = vec![0_u8; sizes.code_bytes as usize];
        let mut addresses = vec![0_u64; sizes.address_count as usize];
        let mut lens = vec![0_u32; sizes.len_count as usize];
        let mut info = ProgramInfo {
            code_bytes: sizes.code_bytes,
            code: code.as_mut_ptr().expose_provenance() as u64,
            address_count: sizes.address_count,
            addresses: addresses.as_mut_ptr().expose_provenance() as u64,
            len_count: sizes.len_count,
            lens: lens.as_mut_ptr().expose_provenance() as u64,
            ..ProgramInfo::new_zeroed()
        };
        // SAFETY: the request leads to `info`, and that to three arrays of the lengths that it gives.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request(&mut info)) }?;
        (info.bytecode_bytes, info.map_count) = (0, 0);
        Ok(Self {
            info,
            code,
            addresses,
            lens,
        })
    }
}
