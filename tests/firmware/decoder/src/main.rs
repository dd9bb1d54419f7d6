//! `decoder ELF < STREAM` prints the messages in a defmt stream, one to a line.

use std::error::Error;
use std::io::Read;

use defmt_decoder::{DecodeError, Table};

fn main() -> Result<(), Box<dyn Error>> {
    let elf = std::env::args()
        .nth(1)
        .ok_or("usage: decoder ELF < STREAM")?;
    let table = Table::parse(&std::fs::read(elf)?)?.ok_or("no defmt table")?;
    let mut stream = Vec::new();
    std::io::stdin().read_to_end(&mut stream)?;

    let mut decoder = table.new_stream_decoder();
    decoder.received(&stream);
    loop {
        match decoder.decode() {
            Ok(frame) => println!("{}", frame.display_message()),
            Err(DecodeError::UnexpectedEof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}
