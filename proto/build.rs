//! Compiles the `.proto` files with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=runstead");
    let mut files =
        fs::read_dir("runstead/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let own = descriptors.file.iter().filter(|file| file.package() == "runstead.v1");
    let names: Vec<_> = own.flat_map(|file| &file.message_type).map(|message| message.name()).collect();
    fs::write(out.join("wire.rs"), format!("messages!({});", names.join(" ")))?;
    prost_build::Config::new()
        .bytes(["."])
        // Ordered maps make equal messages encode to equal bytes, which retries are compared by.
        .btree_map(["."])
        // Unboxed, these would make every event and row of every kind as large as a task.
        .boxed(".runstead.v1.Event.kind.board")
        .boxed(".runstead.v1.Event.kind.workflow")
        .boxed(".runstead.v1.Event.kind.schedule")
        .boxed(".runstead.v1.Event.kind.connection")
        .boxed(".runstead.v1.Event.kind.server")
        .boxed(".runstead.v1.SessionEvent.kind.connection_shown")
        .boxed(".runstead.v1.SettingsEvent.kind.catalog_saved")
        .boxed(".runstead.v1.Row.value.connection")
        .boxed(".runstead.v1.Row.value.server")
        .boxed(".runstead.v1.Row.value.catalog_entry")
        .boxed(".runstead.v1.Row.value.task")
        .boxed(".runstead.v1.Row.value.workflow")
        .boxed(".runstead.v1.Row.value.node")
        .boxed(".runstead.v1.Row.value.schedule")
        .boxed(".runstead.v1.Task.node")
        .enum_attribute(
            ".runstead.v1.Permission",
            "#[derive(borsh::BorshSerialize, borsh::BorshDeserialize)] #[borsh(use_discriminant = true)]",
        )
        .enable_type_names()
        .extern_path(".runstead.v1.Frames", "crate::Frames")
        .compile_fds(descriptors)?;
    Ok(())
}
