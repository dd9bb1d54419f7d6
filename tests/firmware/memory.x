/* A small part's memory, at the addresses of QEMU's mps2-an386 and microbit. */
MEMORY {
  FLASH : ORIGIN = 0, LENGTH = 16K
  RAM : ORIGIN = 0x20000000, LENGTH = 4K
}
