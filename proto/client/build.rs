//! Generates tonic's plain client stubs over the types of `runstead-proto`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let contract = std::env::var("DEP_RUNSTEAD_PROTO_CONTRACT")?;
    println!("cargo::rerun-if-changed={contract}");
    let descriptors = prost_types::FileDescriptorSet::decode(&std::fs::read(contract)?[..])?;
    tonic_prost_build::configure()
        .build_server(false)
        .extern_path(".runstead.v1", "::runstead_proto::v1")
        .compile_fds(descriptors)?;
    Ok(())
}
