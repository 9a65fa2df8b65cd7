//! Compiles the schema, with no need for `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const FILES: [&str; 2] = ["braidmq/v1/messaging.proto", "braidmq/v1/admin.proto"];
const FRAME: &str = ".braidmq.Frame";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_files(FILES)?;
    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;

    // The streams' stubs pass batches still encoded, for `wire` to read and write in place.
    let mut schema = compiler.file_descriptor_set();
    let services = schema.file.iter_mut().flat_map(|file| &mut file.service);
    for method in services.flat_map(|service| &mut service.method) {
        if method.client_streaming() {
            method.input_type = Some(FRAME.into());
            method.output_type = Some(FRAME.into());
        }
    }
    tonic_prost_build::configure()
        .build_transport(false)
        .extern_path(FRAME, "crate::wire::Frame")
        .compile_fds(schema)?;
    Ok(())
}
