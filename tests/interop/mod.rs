//! Programs and files that others made.

mod grpcurl;
mod hermes;
