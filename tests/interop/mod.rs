//! Programs and files that others made.

mod graphs;
mod grpcurl;
mod hermes;
