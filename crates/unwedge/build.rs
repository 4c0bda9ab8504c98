//! Embeds the node program, so that `--via` needs nothing but `unwedge` itself.
//!
//! On Linux it is built here, statically and for the same processor. `UNWEDGE_EMBED` names ready-made ones instead,
//! separated as in `PATH`.

use std::error::Error;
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
            programs
                .push(fs::canonicalize(&path).map_err(|error| format!("UNWEDGE_EMBED: {}: {error}", path.display()))?);
        }
    } else if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        programs.push(build_node_program(&out)?);
    }
    let includes: Vec<String> =
        programs.iter().map(|path| format!("include_bytes!({:?})", path.display().to_string())).collect();
    Ok(fs::write(out.join("programs.rs"), format!("&[{}]", includes.join(", ")))?)
}

fn build_node_program(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    // Cargo runs this script again whenever that crate's build script has, and that one watches its sources.
    let manifest = Path::new(&env::var("DEP_UNWEDGE_NODE_SOURCES")?).join("Cargo.toml");
    let (target, is_release) = (env::var("TARGET")?, env::var("PROFILE")? == "release");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--bin", "unwedge-node", "--target", &target, "--manifest-path"])
        .arg(manifest)
        .arg("--target-dir")
        .arg(out.join("node"))
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "s")
        .env("CARGO_PROFILE_RELEASE_STRIP", "true")
        .env("CARGO_PROFILE_RELEASE_LTO", if is_release { "fat" } else { "off" })
        .env("CARGO_BUILD_BUILD_DIR", out.join("node"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "cannot build the node program; it needs a static C library, or set UNWEDGE_EMBED= to go without".into()
        );
    }
    Ok(out.join("node").join(target).join("release/unwedge-node"))
}
