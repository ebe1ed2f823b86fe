//! The perf.data format, read and written.
