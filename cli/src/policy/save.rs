//! Whether `CONFIG REWRITE` would leave a server unable to start.
//!
//! It writes a `loadmodule` line for every loaded module. If the command line or an included file
//! has one too, the next start loads that module twice and stops. No server tells its command line,
//! so this goes by what it can see.

use std::collections::HashMap;
use std::fs;

use anyhow::{Result, bail};
use redis::{Value, cmd, from_redis_value};

use crate::fleet::{Fleet, Node};
use crate::text::{note, printable};

/// The official Redis 8 image puts every module in here on the command line.
const IMAGE_MODULES: &str = "/usr/local/lib/redis/modules/";

#[derive(Debug, PartialEq)]
enum Risk {
    None,
    Unknown,
    /// This module comes from outside the configuration file.
    LoadsTwice(String),
}

/// Fails if a node is seen to be at risk, and warns if that cannot be seen.
pub fn check(fleet: &mut Fleet) -> Result<()> {
    let mut unknown = Vec::new();
    // A node that fails here fails again when the policies are applied, and is reported then.
    for (member, risk) in fleet.ask_all(risk_of).answers {
        match risk {
            Risk::None => {}
            Risk::Unknown => unknown.push(member.address.to_string()),
            Risk::LoadsTwice(module) => bail!(
                "{} seems to load {} from its command line or an included file. After --save it \
                 would load it twice, and fail to start. Move every loadmodule into its main \
                 configuration file, or leave out --save and put cacheguard.policies there \
                 yourself. --force saves anyway",
                member.address,
                printable(module)
            ),
        }
    }
    if !unknown.is_empty() {
        note(format!(
            "cacheguard: warning: --save writes a loadmodule line for each module on {}. A server \
             that also has --loadmodule on its command line then fails to start, until one of the \
             two is removed. --force hides this warning",
            unknown.join(", ")
        ));
    }
    Ok(())
}

fn risk_of(node: &mut Node) -> Result<Risk> {
    let info = node.info(&["server", "commandstats"])?;
    let Some(path) = info.get("config_file").filter(|path| !path.is_empty()) else {
        // The server will refuse to save.
        return Ok(Risk::None);
    };
    let file = node
        .address
        .is_on_this_machine()
        .then(|| fs::read(path).ok());
    let file = file
        .flatten()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let Ok(modules) = node.query::<Vec<HashMap<String, Value>>>(cmd("MODULE").arg("LIST")) else {
        return Ok(Risk::Unknown);
    };
    let path_of =
        |mut module: HashMap<String, Value>| from_redis_value(module.remove("path")?).ok();
    let modules: Vec<String> = modules.into_iter().filter_map(path_of).collect();
    let loads = info
        .keys()
        .any(|name| name.starts_with("cmdstat_module|load"));
    Ok(judge(&modules, file.as_deref(), loads))
}

/// `has_run_load` if `MODULE LOAD` was used: saving is how such a module gets into the file.
fn judge(modules: &[String], file: Option<&str>, has_run_load: bool) -> Risk {
    // A module that is built into the server has no path, or only a name.
    let mut modules = modules.iter().filter(|path| path.contains(['/', '.']));
    let Some(file) = file else {
        let of_image = modules.find(|path| path.starts_with(IMAGE_MODULES));
        return of_image.cloned().map_or(Risk::Unknown, Risk::LoadsTwice);
    };
    let is_in_file = |path: &str| {
        let lines = file.lines().map(str::trim_start);
        lines
            .filter(|line| line.to_ascii_lowercase().starts_with("loadmodule"))
            .any(|line| line.contains(path))
    };
    match modules.find(|path| !is_in_file(path)) {
        None => Risk::None,
        Some(_) if has_run_load => Risk::Unknown,
        Some(path) => Risk::LoadsTwice(path.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_counts_and_the_official_image_is_known_by_its_directory() {
        let bundled = format!("{IMAGE_MODULES}/rejson.so");
        let modules = ["/m/cg.so", "", "lua", &bundled].map(String::from);
        let ours = format!("LoadModule \"/m/cg.so\"\n# loadmodule {bundled}\n");
        for file in [None, Some(ours.as_str())] {
            assert_eq!(
                judge(&modules, file, false),
                Risk::LoadsTwice(bundled.clone())
            );
        }
        assert_eq!(judge(&modules[..3], Some(&ours), false), Risk::None);
        assert_eq!(judge(&modules[..3], None, false), Risk::Unknown);
    }
}
