//! Compiles the schemas in pure Rust, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    prost_build::Config::new()
        .bytes(["."])
        .message_attribute(".op_mapping", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .compile_fds(protox::compile(["dump_data.proto", "op_mapping.proto"], ["proto"])?)?;
    Ok(())
}
