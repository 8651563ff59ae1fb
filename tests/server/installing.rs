//! What docs/install.md and the example redis.conf tell an operator to do.

use cacheguard_harness::{Client, Reply, Server, module_path, wait_until};

use crate::support::*;
use crate::topology::*;

const PAGE: &str = include_str!("../../docs/install.md");
const EXAMPLE: &str = include_str!("../../packaging/redis.conf");

/// A server with the page's line for this user.
fn with_user(name: &str) -> Server {
    let start = format!("user {name} ");
    let rule = PAGE.lines().find(|line| line.starts_with(&start));
    Server::builder().config(rule.unwrap()).start()
}

/// The commands that carry writes to replicas.
const INTERNAL: [&str; 6] = [
    "cg.mark",
    "cg.marktags",
    "cg.settagged",
    "cg.markunconfirmed",
    "cg.markfollower",
    "cg.bf.replay",
];

fn log_in(server: &Server, user: &str) -> Client {
    let mut client = server.client();
    client.ok(format!("AUTH {user} PASSWORD"));
    client
}

/// The module's commands that `keep` accepts, given a command's entry in `COMMAND INFO`.
fn commands(server: &Server, mut keep: impl FnMut(&[Reply]) -> bool) -> Vec<String> {
    let mut client = server.client();
    let names = client.call("COMMAND LIST FILTERBY MODULE cacheguard");
    let mut names: Vec<String> = names.items().iter().map(Reply::text).collect();
    names.retain(|name| {
        let info = client.call(format!("COMMAND INFO {name}"));
        name != "cg.policy" && keep(info.items()[0].items())
    });
    names.sort();
    names
}

fn allowed(server: &Server, user: &str) -> Vec<String> {
    let mut client = server.client();
    commands(server, |info| {
        let (name, arity) = (info[0].text(), info[1].int().unsigned_abs() as usize);
        let words = name.split('|').chain(std::iter::repeat("k")).take(arity);
        let words: Vec<&str> = words.collect();
        client.call(format!("ACL DRYRUN {user} {}", words.join(" "))) == "OK"
    })
}

fn has_flag(info: &[Reply], flag: &str) -> bool {
    info[2].items().iter().any(|found| *found == flag)
}

fn reads_and_fills(client: &mut Client) {
    let token = lease(client, "k");
    expect(client, format!("CG.FILL k {token} v"), "1");
    expect(client, "CG.GET k", "[hit, v, nil]");
    expect(client, "DEL k", "1");
}

#[test]
fn the_rule_for_an_application_allows_its_commands_and_no_others() {
    let server = with_user("app");
    assert_eq!(
        allowed(&server, "app").join(" "),
        "cg.admit cg.bf.add cg.bf.exists cg.bf.madd cg.bf.mexists cg.cancel cg.del cg.expire cg.fail cg.fill \
         cg.fillnull cg.get cg.invalidate cg.listkey cg.mget cg.pass cg.peek cg.plaindel \
         cg.plainexists cg.plainget cg.plainpsetex cg.plainset cg.plainsetex cg.plainunlink \
         cg.poll cg.read cg.release cg.renew cg.set cg.setnull"
    );
    let mut client = log_in(&server, "app");
    reads_and_fills(&mut client);
    refuse(&mut client, "CLIENT PAUSE 1", "NOPERM");
}

#[test]
fn the_rule_for_a_broad_user_takes_away_exactly_the_admin_and_internal_commands() {
    let server = with_user("broad");
    let internal = |name: &Reply| INTERNAL.contains(&&*name.text());
    let ordinary = commands(&server, |info| {
        !has_flag(info, "admin") && !internal(&info[0])
    });
    assert_eq!(allowed(&server, "broad"), ordinary);
    reads_and_fills(&mut log_in(&server, "broad"));
}

/// Valkey 9.1 may abort an atomic slot migration when a module replicates a command without keys.
#[test]
fn every_command_that_is_replicated_has_a_key() {
    let server = Server::start();
    for name in INTERNAL {
        let info = server.client().call(format!("COMMAND INFO {name}"));
        assert_eq!(info.items()[0].items()[3], 1, "{name}");
    }
}

#[test]
fn acl_categories_cover_the_commands_except_on_redis_7_0() {
    let server = Server::builder()
        .config("user reader on nopass ~* +@read")
        .config("user writer on nopass ~* +@write")
        .config("user plain on nopass ~* +@all -@admin")
        .start();
    let version = server.client().info("redis_version").unwrap();
    let categories = !version.starts_with("7.0.");
    for (user, flag) in [("reader", "readonly"), ("writer", "write")] {
        let expected = commands(&server, |info| {
            // A poll has neither flag, so that no client sends it to a replica and no pause holds it up.
            let polls = flag == "readonly" && info[0] == "cg.poll";
            categories && (polls || has_flag(info, flag)) && !has_flag(info, "admin")
        });
        assert_eq!(allowed(&server, user), expected, "{user}");
    }
    let expected = commands(&server, |info| !categories || !has_flag(info, "admin"));
    assert_eq!(allowed(&server, "plain"), expected);
}

#[test]
fn get_needs_both_read_and_write_access_to_its_key_but_none_to_the_allow_list() {
    let server = Server::builder()
        .config("user app on >PASSWORD %R~r:* %W~w:* ~rw:* +@all")
        .config(r#"cacheguard.policies "rw: ALLOW ids""#)
        .start();
    let mut admin = server.client();
    let build = admin.call("CG.BF.BEGIN ids BITMAP").text();
    admin.ok(format!("CG.BF.COMMIT ids {build}"));
    let mut client = log_in(&server, "app");
    refuse(&mut client, "CG.GET r:1", "NOPERM");
    refuse(&mut client, "CG.GET w:1", "NOPERM");
    expect(&mut client, "CG.PEEK r:1", "nil");
    expect(&mut client, "CG.GET rw:1", "[reject, nil, filter]");
}

#[test]
fn the_module_loads_into_running_servers_replica_first_and_stays_after_a_rewrite() {
    let bare = Server::builder().without_module();
    let mut primary = bare.clone().start();
    let replica = primary.replica(bare);
    primary.client().ok("SET warm v");
    let path = module_path().to_str().unwrap();
    let steps = PAGE
        .lines()
        .skip_while(|line| !line.starts_with("MODULE LOAD "));
    let steps: Vec<&str> = steps.take_while(|line| *line != "```").collect();
    for server in [&replica, &primary] {
        for step in &steps {
            let step = step.replace(
                "/usr/lib/redis/modules/libcacheguard.so",
                &format!("{path:?}"),
            );
            assert_eq!(server.client().call_inline(&step), "OK", "{step}");
        }
    }
    let mut client = primary.client();
    let digest = client.info("cacheguard_policies_digest").unwrap();
    expect(&mut client, "CG.GET warm", "[hit, v, nil]");
    write_every_effect(&primary, "k");
    primary.assert_mirrored_by(&replica);

    // Neither a second load nor an unload disturbs the running module.
    let token = lease(&mut client, "k");
    client.call_args(&["MODULE", "LOAD", path]).error();
    refuse(&mut client, "MODULE UNLOAD cacheguard", "data types");
    expect(&mut client, format!("CG.FILL k {token} v"), "1");

    primary.restart();
    assert_eq!(
        primary.client().info("cacheguard_policies_digest").unwrap(),
        digest
    );
}

#[test]
fn loadex_with_a_misspelt_setting_harms_no_server_and_keeps_the_other_settings() {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    let load = |client: &mut Client, extra: &[&str]| {
        let mut args = vec!["MODULE", "LOADEX", module_path().to_str().unwrap()];
        for (name, value) in LOADED {
            args.extend(["CONFIG", name, value]);
        }
        client.call_args(&[&args, extra].concat())
    };
    const LOADED: [(&str, &str); 4] = [
        ("cacheguard.max-null-ttl", "77"),
        ("cacheguard.max-flights", "88"),
        ("cacheguard.trust-snapshots", "yes"),
        ("cacheguard.secret", "word"),
    ];
    let reply = load(&mut client, &["CONFIG", "cacheguard.polices", "p: TTL 1m"]);
    if client.info("valkey_version").is_some() {
        assert_eq!(reply, "OK");
        assert!(server.log().contains("ignore unknown names"));
    } else {
        assert!(reply.error().contains("Error loading"), "{reply}");
        // Redis 7.0 keeps the module, and later versions unload it.
        if client.info("cacheguard_panics").is_none() {
            assert_eq!(load(&mut client, &[]), "OK");
        }
    }
    for (name, value) in LOADED {
        assert_eq!(client.call(format!("CONFIG GET {name}")).field(name), value);
    }
    client.ok("CONFIG SET cacheguard.max-null-ttl 60");
    refuse(&mut client, "CONFIG SET cacheguard.polices x", "polices");
    reads_and_fills(&mut client);
}

#[test]
fn a_misspelt_setting_in_the_configuration_file_stops_the_start() {
    let start = Server::builder().config("cacheguard.polices x").try_start();
    let log = start.err().expect("no start");
    assert!(
        log.contains("onfiguration") && !log.contains("BUG REPORT"),
        "{log}"
    );
}

#[test]
fn a_refused_load_leaves_the_server_able_to_load_it_properly() {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    let path = module_path().to_str().unwrap();
    for extra in [
        &["ARGS", "surplus"][..],
        &["CONFIG", "cacheguard.policies", "product: TTL soon"],
        &["CONFIG", "cacheguard.policies", "product: SIGNED yes"],
    ] {
        let reply = client.call_args(&[&["MODULE", "LOADEX", path], extra].concat());
        assert!(reply.error().contains("Error loading"), "{reply}");
        client.ok("SET k v");
        expect(&mut client, "CONFIG GET cacheguard.*", "[]");
    }
    assert_eq!(client.call_args(&["MODULE", "LOAD", path]), "OK");
    expect(&mut client, "CG.GET k", "[hit, v, nil]");
}

#[test]
fn a_replica_without_the_module_cannot_synchronise() {
    let primary = Server::start();
    primary.client().ok("CG.SETNULL absent EX 300");
    let replica = Server::builder()
        .without_module()
        .config(format!("replicaof 127.0.0.1 {}", primary.port()))
        .start();
    wait_until("the replica meets a marker", || {
        replica
            .log()
            .contains("no matching module type 'cg-marker'")
    });
    assert!(!replica.log().contains("Finished with success"));
}

/// The example without the two lines that would tie it to a port and a directory.
fn example(uncommented: bool) -> Server {
    let lines = EXAMPLE
        .lines()
        .filter(|line| !line.starts_with("port ") && !line.starts_with("loadmodule "))
        .map(|line| match line.strip_prefix("# cacheguard.") {
            Some(setting) if uncommented => format!("cacheguard.{setting}"),
            _ => line.to_owned(),
        });
    let lines: Vec<String> = lines.collect();
    Server::builder().config(lines.join("\n")).start()
}

#[test]
fn the_example_configuration_does_what_its_comments_say() {
    let server = example(false);
    let mut client = server.client();
    expect(&mut client, "CG.GET product:abc", "[reject, nil, id]");
    let fresh = "CG.SET product:1 v JITTER 0%";
    expect_life(&mut client, fresh, "product:1", 660_000, 660_000);
    let hot_ttl = client.call("CG.POLICY GET product:").field("hotttl");
    assert_eq!(hot_ttl, "1h");
    for (prefix, cap) in [("product:10", 32), ("other:", 0)] {
        let reads = numbered(prefix, 100).map(|key| format!("CG.GET {key} LEASE 600000"));
        let replies = client.pipeline(reads);
        let loads = replies.iter().filter(|reply| status(reply) == "load");
        assert_eq!(loads.count(), cap);
    }
}

#[test]
fn the_example_configuration_lists_every_setting_at_its_default() {
    let settings = |server: Server| {
        let found = server
            .client()
            .call("CONFIG GET cacheguard.* cacheguard.secret");
        let pairs = found.pairs().into_iter();
        let mut pairs: Vec<_> = pairs
            .map(|(name, value)| (name.text(), value.text()))
            .collect();
        pairs.sort();
        pairs
    };
    let defaults = settings(example(false));
    assert_eq!(settings(example(true)), defaults);
    for (name, _) in defaults {
        assert!(EXAMPLE.contains(&format!("{name} ")), "{name}");
    }
}
