//! Embeds the node program, so that `--via` needs nothing but `unwedge` itself.
//!
//! On Linux it is built here, statically and for the same processor. `UNWEDGE_EMBED` names
//! ready-made ones instead, separated as in `PATH`.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=UNWEDGE_EMBED");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut programs = Vec::new();
    if let Some(paths) = env::var_os("UNWEDGE_EMBED") {
        for path in env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()) {
            println!("cargo::rerun-if-changed={}", path.display());
            programs.push(
                fs::canonicalize(&path)
                    .map_err(|error| format!("UNWEDGE_EMBED: {}: {error}", path.display()))?,
            );
        }
    } else if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        programs.push(build_node_program(&out)?);
    }

    let includes: Vec<String> = programs
        .iter()
        .map(|path| format!("include_bytes!({:?})", path.display().to_string()))
        .collect();
    Ok(fs::write(
        out.join("programs.rs"),
        format!("&[{}]", includes.join(", ")),
    )?)
}

fn build_node_program(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let target = env::var("TARGET")?;
    let folder = out.join("node");
    write_workspace(&folder)?;

    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--target", &target, "--manifest-path"])
        .arg(folder.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "s")
        .env("CARGO_PROFILE_RELEASE_STRIP", "true")
        .env(
            "CARGO_PROFILE_RELEASE_LTO",
            if env::var("PROFILE")? == "release" {
                "fat"
            } else {
                "off"
            },
        )
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "cannot build the node program; it needs a static C library, or set UNWEDGE_EMBED= to go without".into()
        );
    }
    Ok(folder.join(target).join("release/unwedge-node"))
}

/// A workspace around the very sources that this build uses, whether they came from a checkout, git
/// or a registry. A build inside those sources could write to them, and could pick another
/// `unwedge-protocol`.
fn write_workspace(folder: &Path) -> Result<(), Box<dyn Error>> {
    // Cargo runs this script again whenever those crates' build scripts have, and they watch their
    // sources.
    let node = env::var("DEP_UNWEDGE_NODE_SOURCES")?;
    let protocol = env::var("DEP_UNWEDGE_PROTOCOL_SOURCES")?;
    let main = format!("{node}/src/main.rs");
    let mut manifest = format!(
        r#"workspace = {{}}
        package = {{ name = "embedded", edition = "2024" }}
        bin = [{{ name = "unwedge-node", path = {main:?} }}]
        dependencies.unwedge-node.path = {node:?}
        "#
    );
    let is_packaged = Path::new(&node).join("Cargo.lock").exists();
    if is_packaged {
        write!(
            manifest,
            "patch.crates-io.unwedge-protocol.path = {protocol:?}"
        )?;
    }

    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    if let Some(lock) = Path::new(&node)
        .ancestors()
        .map(|folder| folder.join("Cargo.lock"))
        .find(|lock| lock.exists())
    {
        println!("cargo::rerun-if-changed={}", lock.display());
        fs::write(folder.join("Cargo.lock"), fs::read(lock)?)?;
    }
    Ok(())
}
