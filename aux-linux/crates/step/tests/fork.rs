//! A process of its own, in which nothing has used the instruction decoder yet.
#![cfg(target_arch = "x86_64")]

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use aux_step::{Attachment, Filters, Remote};
use iced_x86::{Decoder, DecoderOptions};
use rustix::process::{PTracer, getpid, set_ptracer};

/// As in a fuzzer whose coverage library has the same decoder.
#[test]
fn the_helper_steps_though_it_was_forked_as_another_thread_began_to_decode() {
    // Without Yama this fails, and is not needed.
    let _ = set_ptracer(PTracer::ProcessID(getpid()));
    let ((name, named), (finish, finished)) = (channel(), channel());
    thread::spawn(move || {
        let attachment = Attachment {
            tid: named.recv().unwrap(),
            inherit: false,
            enable_on_exec: false,
            filters: Filters::default(),
            ring_bytes: 1 << 20,
            watermark: Some(1 << 19),
        };
        let (mut remote, _wakeups) = Remote::attach(attachment).unwrap();
        remote.set_tracing(true).unwrap();
        while remote.take().unwrap().trace.is_empty() {}
        drop(remote);
        finish.send(()).unwrap();
    });
    thread::spawn(move || {
        let tid = rustix::thread::gettid().as_raw_pid();
        name.send(tid.cast_unsigned()).unwrap();
        loop {
            let _ = Decoder::new(64, &[0x90], DecoderOptions::NONE).decode();
        }
    });
    let outcome = finished.recv_timeout(Duration::from_secs(60));
    outcome.expect("the helper should step");
}
