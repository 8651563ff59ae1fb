//! Rules such as `+@read`, which reach a module's commands from Redis 7.2.

use cacheguard_harness::Server;
use libtest_mimic::Trial;

use crate::needs::{ACL_CATEGORIES, needing};

pub fn tests() -> Vec<Trial> {
    needing!(
        ACL_CATEGORIES,
        each_command_about_loads_is_in_one_of_read_write_and_admin
    )
}

fn each_command_about_loads_is_in_one_of_read_write_and_admin() {
    let categories = ["read", "write", "admin", "dangerous"];
    let server = Server::start();
    let mut client = server.client();
    for category in categories {
        client.ok(format!("ACL SETUSER {category} on nopass ~* +@{category}"));
    }
    for (command, expected) in [
        ("CG.READ k", "read"),
        ("CG.RELEASE k token", "write"),
        ("CG.ADMIT k", "write"),
        ("CG.LOADS", "admin dangerous"),
        ("CG.DROPLOADS p:", "admin dangerous"),
    ] {
        let mut allowed = categories.to_vec();
        allowed.retain(|user| client.call(format!("ACL DRYRUN {user} {command}")) == "OK");
        assert_eq!(allowed.join(" "), expected, "{command}");
    }
}
