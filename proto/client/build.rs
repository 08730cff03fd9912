//! Generates the service stubs over the types of `runstead-proto`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    tonic_prost_build::configure()
        .extern_path(".runstead.v1", "::runstead_proto::v1")
        .compile_fds(prost_types::FileDescriptorSet::decode(runstead_proto::DESCRIPTORS)?)?;
    Ok(())
}
