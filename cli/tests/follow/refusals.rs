//! What is refused whatever the database is, before anything changes.

use cacheguard_harness::Server;

use crate::run::tool;
use crate::shop::{RULES, Shop};

#[test]
fn a_wrong_command_line_or_file_is_refused_without_showing_the_password() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let file = dir.path().join("rules.toml");
    let url = format!(
        "postgres://app:hunter2@127.0.0.1:{}/shop",
        cacheguard_harness::free_port()
    );
    let follow = |line: &str| {
        let tool = tool(&server, &format!("follow --database {url} {line}"));
        tool.arg(&file).run().never_says("hunter2")
    };
    follow("").exits(1).says("cannot use the rules in");
    std::fs::write(&file, "[[table]]\nname = 'a'\n\"\\u001b[2J\" = 1").unwrap();
    follow("")
        .exits(1)
        .says("line 3: unknown field")
        .never_says("\x1b");
    std::fs::write(&file, "#".repeat(2 << 20)).unwrap();
    follow("").exits(1).says("over 1 MiB");

    let utf16 = "\u{feff}".encode_utf16().chain(RULES.encode_utf16());
    std::fs::write(&file, Vec::from_iter(utf16.flat_map(u16::to_le_bytes))).unwrap();
    follow("").exits(1).says("cannot connect to PostgreSQL");
    follow("--name Shop-1").exits(2).says("a-z, 0-9 and _");
    follow("--check --drop").exits(2);
    follow("--database-replica mysql://app@127.0.0.1/shop")
        .exits(1)
        .says("not a URL of PostgreSQL");
    assert_eq!(server.client().call("DBSIZE"), 0);
}

#[test]
fn what_redis_lacks_is_named_with_the_line_that_mends_it() {
    let shop = Shop::postgres();
    let remedy = |problem: &str| {
        shop.tool("")
            .run()
            .exits(1)
            .says(problem)
            .says("nothing was changed");
        let found = shop.tool("--check --json").run().exits(3).json();
        let findings = found["findings"].as_array().unwrap().iter();
        let mut fatal = findings.filter(|finding| finding["is_fatal"] == true);
        fatal.next().unwrap()["remedy"].as_str().unwrap().to_owned()
    };
    shop.redis("CG.POLICY DEL product:");
    let line = remedy("no policy names an allow-list");
    assert_eq!(line, "CG.POLICY SET product: ALLOW ids:product");
    shop.redis(line);

    shop.redis("CG.POLICY SET order: ALLOW ids:product");
    shop.tool("--check")
        .run()
        .ok()
        .says("the policy order: also uses the list");
    for prefix in ["order:", "product:"] {
        shop.redis(format!("CG.POLICY SET {prefix} ALLOW ids:{{}}"));
    }
    remedy("the policy order: also uses the list");
    shop.redis("CG.POLICY DEL order:");
    shop.redis("CG.POLICY SET product: ALLOW ids:product");

    shop.redis("ACL SETUSER default -cg.reconfirm");
    let line = remedy("NOPERM");
    assert_eq!(shop.redis("DBSIZE"), 0);
    assert_eq!(shop.sql("SELECT count(*) FROM pg_publication"), "0");

    assert_eq!(
        shop.redis(line.replace("<user>", "follower on >secret")),
        "OK"
    );
    let url = shop.cache.url().replace("//", "//follower:secret@");
    let line = format!("--url {url}");
    shop.tool(&format!("{line} --check"))
        .run()
        .exits(3)
        .says("~ids:product");
    shop.redis("ACL SETUSER follower ~ids:product");
    let follower = shop.spawn(&line).ready();
    shop.assert_invalidates("INSERT INTO product VALUES (4, 0, 0)", &["product:4"], &[]);
    assert_eq!(
        ["product:4", "product:5"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );
    follower.stop();
    shop.tool(&format!("{line} --drop")).run().ok();
}
