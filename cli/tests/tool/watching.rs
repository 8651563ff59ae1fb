//! `top` and `metrics`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cacheguard_harness::{Cluster, Reply, Server, wait_for, wait_until};
use serde_json::Value;

use crate::run::{Outcome, address, lease, status, tool};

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

fn row<'a>(frame: &'a Value, prefix: &str) -> &'a Value {
    let mut rows = frame["policies"].as_array().unwrap().iter();
    rows.find(|row| row["prefix"] == prefix).unwrap()
}

/// Runs `check` while another thread sends `commands` again and again.
fn under_traffic<T>(server: &Server, commands: &[&str], check: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stopped, mut client) = (AtomicBool::new(false), server.client());
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                client.pipeline(
                    commands
                        .iter()
                        .cycle()
                        .take(200)
                        .map(|line| line.to_string()),
                );
                thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        check()
    })
}

#[test]
fn top_adds_up_loads_caps_and_waiters_over_a_cluster() {
    let policy = "cacheguard.policies \"user: MAXLOADS 8\"";
    let cluster = Cluster::with_replicas(Server::builder().config(policy));
    for n in 0..5 {
        cluster.call(format!("CG.GET user:{n} LEASE 600000"));
    }
    let node = &cluster.nodes[cluster.owner("user:0")];
    let mut waiter = node.client();
    waiter.send("CG.GET user:0 WAIT 60000");
    wait_until("it waits", || {
        node.client().info_int("cacheguard_waiters") == 1
    });

    let top = |options: &str| {
        tool(node, &format!("top --interval 10ms {options}"))
            .run()
            .ok()
    };
    let frame = top("--json").json();
    let figures = ["loads", "max_loads", "waiters"].map(|name| row(&frame, "user:")[name].clone());
    assert_eq!(
        (figures, &frame["nodes"]),
        ([5, 24, 1].map(Value::from), &3.into())
    );
    top("").says("5/24");
}

#[test]
fn top_shows_rates_hot_keys_suspects_and_an_alert_with_users_text_escaped() {
    let server = Server::builder()
        .config("cacheguard.alert-window 1")
        .start();
    let mut client = server.client();
    client.ok("CG.POLICY SET product: IDRULE int");
    client.ok("SET product:1 v");
    let top = |options: &str| -> Outcome { tool(&server, &format!("top {options}")).run() };
    let before = under_traffic(&server, &["CG.GET product:1"], || {
        wait_until("there is a baseline", || {
            client.call("CG.STATS product:").field("baseline_hit_rate") != Reply::Nil
        });
        top("--json").ok().json()
    });
    assert_eq!(row(&before, "product:")["hit_rate"], 1.0);
    assert_eq!(before["hot_keys"][0]["key"], "product:1");

    let attack = ["CG.GET product:1", "CG.GET product:-1 CALLER bot\x1b[2J"];
    under_traffic(&server, &attack, || {
        let frame = wait_for("the level rises", || {
            Some(top("--json"))
                .filter(|outcome| outcome.code == Some(3))
                .map(Outcome::json)
        });
        assert!(
            row(&frame, "product:")["per_second"]["reject"]
                .as_f64()
                .unwrap()
                > 0.0
        );
        top("--once").says(r"bot\u{1b}[2J").never_says("\x1b");
    });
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
    server.kill();
    assert!(get("/metrics").contains(&format!("{up}0\n")));
    server.restart();
    assert!(get("/metrics").contains(&format!("{up}1\n")));
}
