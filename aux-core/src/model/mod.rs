//! Deterministic models of the kernel drivers that fill an AUX ring.
