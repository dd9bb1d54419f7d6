//! The QEMU lab: real kernels with a stand-in trace PMU.
