//! Where the module is, in its ordinary build and with the hooks for tests.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn module_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        named_by("CACHEGUARD_MODULE").unwrap_or_else(|| {
            build(
                env!("CARGO"),
                &["build", "--quiet", "--package", "redis-cacheguard"],
            );
            let target = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
            let name = format!("libcacheguard{}", env::consts::DLL_SUFFIX);
            Path::new(ROOT).join(target).join("debug").join(name)
        })
    });
    &PATH
}

pub(crate) fn test_hooks_module_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        named_by("CACHEGUARD_TEST_HOOKS_MODULE").unwrap_or_else(|| {
            let script = format!("{ROOT}/scripts/build-test-hooks");
            build(&script, &[]).trim_end().into()
        })
    });
    &PATH
}

fn named_by(variable: &str) -> Option<PathBuf> {
    let path = fs::canonicalize(env::var_os(variable)?);
    Some(path.unwrap_or_else(|error| panic!("{variable} names no file: {error}")))
}

/// Gives what the program prints.
fn build(program: &str, args: &[&str]) -> String {
    let output = Command::new(program)
        .args(args)
        .current_dir(ROOT)
        .stderr(Stdio::inherit())
        .output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "the module does not build");
    String::from_utf8(output.stdout).expect("a path in UTF-8")
}
