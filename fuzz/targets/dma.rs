//! Hardware with only an offset and a wrap bit, which may write any amount around each access
//! to a register. What is read was written in that order, is never repeated, and follows the
//! last read unless a gap is reported.
#![no_main]

use std::cell::RefCell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use aux_core::dma::{DmaConsumer, Registers};
use libfuzzer_sys::arbitrary::Unstructured;

const SIZE: usize = 64;

struct Hardware<'a> {
    input: Unstructured<'a>,
    memory: &'a [AtomicU8],
    /// How many words it has announced. It has already written one more.
    words: u32,
    wrapped: bool,
}

impl Hardware<'_> {
    fn run(&mut self) {
        let words = match self.input.arbitrary().unwrap_or(0_u8) {
            idle @ ..128 => idle / 64,
            busy => busy % 64,
        };
        for _ in 0..words {
            self.words += 1;
            let offset = self.words as usize * 4 % SIZE;
            self.wrapped |= offset == 0;
            let cells = self.memory[offset..].iter().zip(word(self.words));
            cells.for_each(|(cell, byte)| cell.store(byte, Relaxed));
        }
    }
}

/// Each byte of it changes from one lap to the next few.
fn word(number: u32) -> [u8; 4] {
    let [low, high, ..] = number.to_le_bytes();
    [low, high, high ^ low, (number / 16) as u8]
}

struct Channel<'a, 'h>(&'a RefCell<Hardware<'h>>);

impl Registers for Channel<'_, '_> {
    const BURST: usize = 4;

    fn offset(&mut self) -> usize {
        let mut hardware = self.0.borrow_mut();
        hardware.run();
        let offset = hardware.words as usize * 4 % SIZE;
        hardware.run();
        offset
    }

    fn take_wrap(&mut self) -> bool {
        let mut hardware = self.0.borrow_mut();
        let wrapped = std::mem::take(&mut hardware.wrapped);
        hardware.run();
        wrapped
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let memory = [0xee; SIZE].map(AtomicU8::new);
    memory
        .iter()
        .zip(word(0))
        .for_each(|(cell, byte)| cell.store(byte, Relaxed));
    let hardware = RefCell::new(Hardware {
        input: Unstructured::new(&data[..data.len().min(256)]),
        memory: &memory,
        words: 0,
        wrapped: false,
    });
    let mut consumer = DmaConsumer::new(&memory, Channel(&hardware)).unwrap();
    let (mut next, mut after_gap) = (0, false);
    for room in [64, 8, 24].into_iter().cycle().take(40) {
        let room = &mut [0; SIZE][..room];
        let copied = consumer.read(room);
        after_gap |= copied.gap.is_some();
        assert_eq!(copied.bytes.len() % 4, 0);
        for bytes in copied.bytes.chunks(4) {
            let number = u32::from(u16::from_le_bytes([bytes[0], bytes[1]]));
            assert!(bytes == word(number) && number < hardware.borrow().words);
            assert!(
                number == next || after_gap && number > next,
                "{number} for {next}"
            );
            (next, after_gap) = (number + 1, false);
        }
    }
    assert!(next == hardware.borrow().words || after_gap);
});
