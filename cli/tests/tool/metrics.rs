//! `metrics`, and the example rules for Prometheus.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use cacheguard_harness::Server;

use crate::run::{address, lease, row, status, tool};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/prometheus");

#[track_caller]
fn promtool(line: &str, input: impl Into<Stdio>) {
    let mut command = Command::new("promtool");
    command
        .args(line.split(' '))
        .current_dir(RULES)
        .stdin(input);
    let output = command
        .output()
        .expect("promtool is needed; scripts/test installs it");
    let said = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&said)
    );
}

#[test]
fn promtool_accepts_the_metrics_and_they_hold_all_that_the_rules_use() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET a: MAXLOADS 4");
    client.call_args(&[&b"CG.POLICY"[..], b"SET", b"q\"\\\n\xff", b"TTL", b"1m"]);
    let token = lease(&mut client, "a:1");
    client.call(format!("CG.FILL a:1 {token} v"));
    assert_eq!([(); 2].map(|()| status(&mut client, "a:1")), ["hit"; 2]);

    client.ok("CG.SET tagged v TAGS kept");
    client.ok("CG.INVALIDATE TAGS other");

    let node = format!("{{node=\"{}\"}}", address(&server));
    let labels = format!("node=\"{}\",prefix=\"a:\"", address(&server));
    let metrics = tool(&server, "metrics")
        .run()
        .ok()
        .says(&format!(
            "cacheguard_reads_total{{{labels},status=\"hit\"}} 2\n"
        ))
        .says(&format!("cacheguard_fills_total{{{labels}}} 1\n"))
        .says(&format!("cacheguard_max_loads{{{labels}}} 4\n"))
        .says(&format!(
            "cacheguard_load_seconds{{{labels},percentile=\"99\"}} "
        ))
        .says(&format!("cacheguard_tagged_values{node} 1\n"))
        .says(&format!("cacheguard_invalidations_total{node} 1\n"))
        .says(r#"prefix="q\"\\\\\\n\\xff""#)
        .out;
    let file = server.dir().join("metrics.txt");
    fs::write(&file, &metrics).unwrap();
    promtool("check metrics", File::open(file).unwrap());

    let rules = fs::read_to_string(format!("{RULES}/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("cacheguard_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }
    let json = tool(&server, "metrics --json").run().ok().json();
    assert_eq!(row(&json["nodes"][0], "a:")["hit"], 2);
}

#[test]
fn promtool_accepts_the_example_rules_and_they_fire() {
    promtool("check config prometheus.yml", Stdio::null());
    promtool("test rules alerts.test.yml", Stdio::null());
}

#[test]
fn served_metrics_stay_on_loopback_and_outlive_the_server() {
    let mut server = Server::start();
    let mut replica = server.replica(Server::builder());
    let mut exporter = tool(&server, "metrics --listen 0").spawn();
    let mut banner = String::new();
    BufReader::new(exporter.child().stdout.take().unwrap())
        .read_line(&mut banner)
        .unwrap();
    let place = banner.split('/').nth(2).unwrap();
    assert!(place.starts_with("127.0.0.1:"), "{banner}");
    let get = |path: &str| {
        let (mut stream, mut page) = (TcpStream::connect(place).unwrap(), String::new());
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap();
        stream.read_to_string(&mut page).unwrap();
        page
    };
    let up = format!("cacheguard_up{{node=\"{}\"}} ", address(&server));
    assert!(get("/metrics").contains(&format!("{up}1\n")));
    assert!(get("/other").contains(" 404 "));

    let replica_up = format!("cacheguard_up{{node=\"{}\"}} ", address(&replica));
    replica.kill();
    cacheguard_harness::wait_until("the primary drops it", || {
        server.client().info_int("connected_slaves") == 0
    });
    for _ in 0..2 {
        assert!(get("/metrics").contains(&format!("{replica_up}0\n")));
    }
    let named = tool(&server, "metrics --replica").arg(address(&replica));
    named.run().exits(5).says(&format!("{replica_up}0\n"));
    replica.restart();
    let page = get("/metrics");
    assert!(page.contains(&format!("{replica_up}1\n")));
    assert_eq!(page.matches("\ncacheguard_up{").count(), 2);

    server.kill();
    assert!(get("/metrics").contains(&format!("{up}0\n")));
    server.restart();
    assert!(get("/metrics").contains(&format!("{up}1\n")));
}

/// The samples of one metric, each as its labels after `node` and its value.
fn samples<'a>(metrics: &'a str, name: &str) -> Vec<&'a str> {
    let start = format!("cacheguard_{name}{{");
    let lines = metrics.lines().filter(|line| line.starts_with(&start));
    lines.map(|line| line.split_once(',').unwrap().1).collect()
}

#[test]
fn a_shared_ceiling_has_one_series_and_is_full_when_its_prefixes_fill_it_together() {
    let policies = "cacheguard.policies \"a: MAXLOADS 2; a:x: TTL 1m; a:own: MAXLOADS 2; \
                    b: POOL shop MAXLOADS 9; c: POOL shop MAXLOADS 3; d: POOL idle\"";
    let server = Server::builder().config(policies).start();
    let _replica = server.replica(Server::builder().config(policies));
    let mut client = server.client();
    for key in ["a:1", "a:x:1", "b:1", "b:2", "c:1", "d:1"] {
        lease(&mut client, key);
    }
    let metrics = tool(&server, "metrics").run().ok().out;
    let expected = |counts: [u8; 3]| {
        let ceilings = ["POOL shop", "a:", "a:own:"].into_iter().zip(counts);
        Vec::from_iter(ceilings.map(|(name, count)| format!("ceiling=\"{name}\"}} {count}")))
    };
    assert_eq!(samples(&metrics, "places"), expected([3, 2, 0]));
    assert_eq!(samples(&metrics, "max_places"), expected([3, 2, 2]));
    assert!(samples(&metrics, "ceiling_info").contains(&r#"prefix="a:x:",ceiling="a:"} 1"#));
}

#[test]
fn failed_loads_shed_readers_and_overflows_are_counted_under_their_prefix() {
    let server = Server::builder()
        .config("cacheguard.policies \"a: MAXLOADS 1 MAXWAIT 1ms; junk: TTL 1m\"")
        .config("cacheguard.max-tracking-bytes 1mb")
        .start();
    let mut client = server.client();
    let token = lease(&mut client, "a:1");
    assert_eq!(client.call(format!("CG.FAIL a:1 {token}")), 1);
    lease(&mut client, "a:2");
    assert_eq!(client.call("CG.GET a:3 WAIT 60000").items()[0], "failed");
    client.pipeline((0..2000).map(|n| format!("CG.SETNULL junk:{n:01000} EX 300")));

    let metrics = tool(&server, "metrics")
        .run()
        .ok()
        .says("\"} 1048576\n")
        .out;
    for name in ["loads_failed_total", "shed_total"] {
        assert!(
            samples(&metrics, name).contains(&"prefix=\"a:\"} 1"),
            "{name}"
        );
    }
    let mut overflowed = samples(&metrics, "overflows_total");
    overflowed.retain(|sample| !sample.ends_with(" 0"));
    assert!(matches!(overflowed[..], [one] if one.starts_with("prefix=\"junk:\"")));
    let json = tool(&server, "metrics --json").run().ok().json();
    let used = json["nodes"][0]["tracking_bytes"].as_u64().unwrap();
    assert!((100_000..=1 << 20).contains(&used), "{used}");
}

#[test]
fn unconfirmed_values_and_passed_loads_are_shown() {
    let server = Server::start();
    let mut client = server.client();
    let token = lease(&mut client, "private");
    assert_eq!(client.call(format!("CG.PASS private {token}")), 1);
    let top = || tool(&server, "top --interval 1ms").run().ok();
    top().says("PASS/s").never_says("unconfirmed");
    client.ok("SET value v");
    client.ok("CG.RECONFIRM");
    top().says("1+ unconfirmed");
    let node = format!("node=\"{}\"", address(&server));
    tool(&server, "metrics")
        .run()
        .ok()
        .says(&format!("cacheguard_unconfirmed{{{node}}} 1\n"))
        .says(&format!(
            "cacheguard_passes_total{{{node},prefix=\"*\"}} 1\n"
        ));
}

#[test]
fn a_plain_get_that_finds_no_place_is_shown() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: PLAIN yes MAXLOADS 1 PLAINWAIT 1ms");
    lease(&mut client, "p:1");
    assert_eq!(
        server.client().call("GET p:2"),
        cacheguard_harness::Reply::Nil
    );
    let labels = format!("{{node=\"{}\",prefix=\"p:\"}}", address(&server));
    tool(&server, "metrics")
        .run()
        .ok()
        .says(&format!("cacheguard_over_ceiling_total{labels} 1\n"))
        .says(&format!("cacheguard_unleased_total{labels} 1\n"));
    let top = tool(&server, "top --interval 1ms").run().ok();
    top.says("NOLEASE/s").says("NOPLACE/s");
}

#[test]
fn a_followers_lag_and_gaps_are_shown_and_one_that_is_behind_is_an_alert() {
    let server = Server::start();
    let mut client = server.client();
    let top = || tool(&server, "top --interval 1ms").run();
    top().ok().never_says("Following");
    client.ok("CG.HEARTBEAT shop LAG 600000 CHANGES 9 GAPS 2");
    top()
        .exits(3)
        .says("Following the database 6")
        .says("2 gaps");
    let node = format!("{{node=\"{}\"}}", address(&server));
    tool(&server, "metrics")
        .run()
        .ok()
        .says(&format!("cacheguard_followers_behind{node} 1\n"))
        .says(&format!("cacheguard_follow_lag_seconds{node} 6"))
        .says(&format!("cacheguard_follow_changes_total{node} 9\n"))
        .says(&format!("cacheguard_follow_gaps_total{node} 2\n"));
}
