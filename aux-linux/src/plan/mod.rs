//! Ring sizes for this machine, or for a described one.
